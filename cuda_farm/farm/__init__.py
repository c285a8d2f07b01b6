"""A deployed farm: finding it, checking it, changing it and reading its state."""
