"""What this machine remembers of its runs, and how a new run continues an earlier one."""
