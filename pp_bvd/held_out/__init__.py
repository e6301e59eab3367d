"""The loss of a fit on the unit that it left out, and that fit's variance over data sets."""
