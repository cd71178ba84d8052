"""Ray jobs."""

from graphfill.cluster.jobs import submit

__all__ = ["submit"]
