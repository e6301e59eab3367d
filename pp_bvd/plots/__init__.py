"""Show results. These modules compute nothing but where the ink goes.

``canvas`` alone speaks to ArviZ's backends, and imports them only when a plot is drawn.
"""
