"""The detector for a plant that is given as matrices: multiple-hypothesis tracking."""
