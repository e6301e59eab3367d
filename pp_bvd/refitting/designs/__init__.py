"""What each refit sees: weights on the model's rows, or data of its own."""
