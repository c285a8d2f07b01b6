"""The five algorithms for small networks in NumPy, with the mathematics of Stable-Baselines3."""
