"""What a program needs before it starts: its packages, data and folders."""
