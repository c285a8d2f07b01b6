"""Builds a conda recipe and publishes its packages."""
