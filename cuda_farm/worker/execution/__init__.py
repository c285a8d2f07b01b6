"""Starts, measures and stops the processes of a program."""
