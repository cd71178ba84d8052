"""The models: tensors in, tensors out. They know nothing of workers or partitions."""
