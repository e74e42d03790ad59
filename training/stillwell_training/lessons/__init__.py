"""Honest and attacked runs, to train on and to try a detector with."""
