"""`decompose`, `log_pool` and `decompose_parameters`, and their results."""
