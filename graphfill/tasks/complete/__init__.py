"""Attribute completion: fill the blank cells of some columns."""
