"""The models. Each has a config in `registry`, from which a `Predictor` is built."""
