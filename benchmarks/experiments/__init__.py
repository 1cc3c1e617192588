"""Whether experiments can be believed: `make bench-experiments`."""
