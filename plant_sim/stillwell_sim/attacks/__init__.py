"""False data, for the emulator's own readings and for training runs."""
