"""The kinds of split, block by block, and their errors."""
