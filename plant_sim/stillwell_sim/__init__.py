"""Emulated plants and RTUs. Attacks here change only the emulator's own readings."""
