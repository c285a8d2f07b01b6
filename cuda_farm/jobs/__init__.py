"""Submits, follows and downloads jobs, and runs them on this machine."""
