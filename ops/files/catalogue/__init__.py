"""Reads a shop's catalogue as it is."""
