"""The fast paths for Stable-Baselines3, which the RL bundle and `--speed-up` share.

Imports are relative, since a user's Python has this package under another name.
"""
