"""The detector: no I/O and no clock. Matrices carry the paper's symbols."""
