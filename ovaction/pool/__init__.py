"""Worker processes: starting them, keeping them busy, and surviving them."""
