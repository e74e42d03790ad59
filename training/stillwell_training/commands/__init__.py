"""What each of training's subcommands does."""
