"""What users write to set a site up."""
