"""What every detector shares: samples, verdicts, alarms and pruning. It has no I/O and no clock."""
