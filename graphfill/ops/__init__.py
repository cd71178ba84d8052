"""Kernels and their gradients, and the numerical methods that models and column types share."""
