"""Local and bucket paths, and the safe replacement of outputs."""
