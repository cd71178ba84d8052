"""The samplers again, in Triton and torch, for a GPU. Each gives exactly what numba's does."""
