"""Refit a model across data sets. It ends in an ordinary trace.

``problem`` reads the model, and ``density`` makes one weighted log density of it. ``datasets``
says what each refit sees. One of the ``fitters`` fits it, ``runs`` drives them, and
``traces`` labels the result.
"""
