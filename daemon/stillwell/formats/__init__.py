"""What users store and exchange: files, registers and messages."""
