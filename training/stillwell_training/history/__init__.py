"""From an export to readings that can be learned from."""
