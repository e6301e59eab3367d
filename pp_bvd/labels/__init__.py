"""Which members and rows there are. All alignment by label goes through `alignment`."""
