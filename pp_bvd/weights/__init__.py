"""Holding out is one mechanism: a weight for each member and row."""
