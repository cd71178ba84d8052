"""A graph at rest: import, partitioning, the manifest and checksummed arrays."""
