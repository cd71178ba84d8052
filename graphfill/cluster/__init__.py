"""All that imports Ray: the private cluster, partition actors and the Ray Train wrapper."""
