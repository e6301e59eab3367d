"""Every source of members becomes one ``Ensemble``, which is worked through in blocks of rows."""
