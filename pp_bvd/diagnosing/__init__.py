"""The whole split of a held-out loss from one trace, and what to do about it."""
