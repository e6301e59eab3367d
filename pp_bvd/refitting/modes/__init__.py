"""The MAP solver: ``search`` finds and checks modes, by ``descent`` under a ``curvature``."""
