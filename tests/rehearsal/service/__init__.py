"""The stand-in for the Deadline Cloud API and its scheduler."""
