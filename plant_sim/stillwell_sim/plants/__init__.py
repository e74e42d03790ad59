"""The emulated plants."""
