"""Show results. Each plot arranges labelled arrays, and draws them on a ``figure.Figure``.

No plotting library is imported until a plot is drawn.
"""
