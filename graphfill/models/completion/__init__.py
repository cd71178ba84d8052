"""What completion asks of a model, and the baselines that take no gradient steps."""
