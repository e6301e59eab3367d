"""Open traces, and write what users keep: labels, records of refits, stores and printouts."""
