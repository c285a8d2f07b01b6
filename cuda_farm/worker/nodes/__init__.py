"""One program on several machines. Node 1 leads: it alone stores, and it directs the others.

It sees their folders as if all nodes shared one, so a save is judged as on a single worker.
"""
