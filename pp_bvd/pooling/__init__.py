"""A block of members' parameters and weights in, -log Z and the pool out. Arrays only."""
