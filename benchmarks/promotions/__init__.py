"""Pacing, promised shares, sell-outs and many shelves, all on simulated shoppers."""
