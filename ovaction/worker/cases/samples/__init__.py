"""Samples as people have them: finding their labels, and making inputs of them."""
