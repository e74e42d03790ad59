"""What each of the daemon's subcommands does."""
