"""What every reader and writer of users' files shares."""
