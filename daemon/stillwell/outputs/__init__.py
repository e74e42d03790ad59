"""Publishing verdicts."""
