"""Read PyMC's graphs as expressions, so that nothing has to be compiled.

Importing a module of this package imports PyMC.
"""
