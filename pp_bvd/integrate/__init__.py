"""One integrator for every univariate family that has no closed form.

``survey`` lays panels where the mass is, ``refine`` splits them until each row's error is small,
``interpolate`` or else ``compress`` lets a few members stand for thousands, and ``pool`` puts them
together. ``apart`` takes the rows whose members lie far apart, and ``poles`` the mass
beside a singularity.
"""
