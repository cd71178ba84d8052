"""Planned reads: many random reads served by one sequential sweep. See docs/architecture.md."""
