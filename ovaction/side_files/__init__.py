"""What the files that are deployed with a model mean, whatever their spelling, and what differs between two."""
