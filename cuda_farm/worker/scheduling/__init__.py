"""Decides which trials run when, and sees each one to its end."""
