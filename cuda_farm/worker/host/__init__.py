"""What this machine has, how it is shared out and how much of it is in use."""
