"""The public analyses and their results."""
