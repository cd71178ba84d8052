"""Benchmarks. docs/speed.md and docs/quality.md give their commands and results."""
