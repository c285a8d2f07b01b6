"""The five algorithms on a GPU, with each update and each choice of actions as a CUDA graph."""
