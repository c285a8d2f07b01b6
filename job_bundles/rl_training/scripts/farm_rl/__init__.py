"""Reinforcement learning with Stable-Baselines3, on the worker runtime."""
