"""From what the user named to models on disk."""
