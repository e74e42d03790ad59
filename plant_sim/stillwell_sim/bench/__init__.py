"""Runs a real daemon against the emulator."""
