"""A graph at rest: the manifest, checksummed arrays and their caches, CSR and partitioning."""
