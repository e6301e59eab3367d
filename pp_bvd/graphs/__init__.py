"""Rewrites of PyTensor graphs. PyTensor owns what a graph means, and evaluates it.

A likelihood goes through `simplify`, `one_row`, `cheaper` and `staging`, and ends as `Batched`
functions on PyTensor's Python linker. Importing a module of this package imports PyMC.
"""
