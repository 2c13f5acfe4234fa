# A network of your own. Every other key under model is passed to it.
_target_: ???
