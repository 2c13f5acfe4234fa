# Only the run folder is written.
name: none
