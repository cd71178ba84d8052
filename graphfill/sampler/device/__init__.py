"""The samplers again as torch operations, for a GPU. Each gives exactly what numba's does."""
