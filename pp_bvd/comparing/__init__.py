"""Compare fits by a held-out loss in two parts, and priors by what they do to the estimates."""
