"""Nodes' attributes for a run: the feature store, the view, and the kinds of column."""
