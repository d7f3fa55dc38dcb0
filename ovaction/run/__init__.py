"""The flow of a run: its models, its workers and caches, and its ending."""
