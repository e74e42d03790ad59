"""The detector for a plant that was learned from its history."""
