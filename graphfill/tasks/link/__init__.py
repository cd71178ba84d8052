"""Link prediction: which edges are missing."""
