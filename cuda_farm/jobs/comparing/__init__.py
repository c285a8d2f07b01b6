"""Compares runs: which won, and what differed."""
