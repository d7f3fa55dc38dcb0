"""Samples as people have them: finding their labels, making inputs of them, and putting them through two versions."""
