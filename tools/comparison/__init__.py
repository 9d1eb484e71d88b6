"""Measures how far Quoll's next-token probabilities lie from those of other programs."""
