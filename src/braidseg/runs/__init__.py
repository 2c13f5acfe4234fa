import os

# Huge pages make a large tensor quick to fault in. Torch reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
