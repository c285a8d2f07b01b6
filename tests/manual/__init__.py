"""Keeps the manual true: its commands, its links and its generated reference."""
