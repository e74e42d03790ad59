"""Fits a plant's model to its history, with no torch."""
