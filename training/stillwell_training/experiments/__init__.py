"""What `stillwell evaluate` runs. Baselines that serve only a comparison stay here."""
