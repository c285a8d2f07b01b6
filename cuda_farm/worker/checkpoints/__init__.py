"""Tells when a program has saved, and keeps what it saved in the store."""
