"""A model's files and graph, the values at its ports, and what each port means."""
