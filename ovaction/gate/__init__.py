"""What results mean for a merge: the comparison with what was, and what a change weakens."""
