"""The doors for Python: `Runner`, unittest and pytest. Only what `ovaction.__all__` names is public."""
