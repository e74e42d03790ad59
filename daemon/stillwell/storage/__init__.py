"""What Stillwell stores: bundles, the journal, the archive and recordings."""
