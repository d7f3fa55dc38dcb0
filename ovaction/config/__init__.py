"""The settings: their declarations, the file, and each model's plan."""
