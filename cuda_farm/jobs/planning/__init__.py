"""Turns a request into a checked plan. Nothing here starts a job or spends money."""
