# Only the run folder is written.
others: {}
