"""From history to a bundle, with no torch."""
