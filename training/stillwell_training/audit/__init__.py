"""Judges a whole recording with hindsight: which instruments were faulty, when and how."""
