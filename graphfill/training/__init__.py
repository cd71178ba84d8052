"""The one training loop, and the run that it leaves behind."""
