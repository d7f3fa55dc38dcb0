"""The checks of one model: against its test data, the reference, its source and itself."""
