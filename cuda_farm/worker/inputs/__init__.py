"""What a program needs before it starts: its code, packages, data and secrets."""
