"""Ordinary projects give the same output, files and exit status with and without cuda-farm."""
