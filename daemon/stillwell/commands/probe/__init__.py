"""What `stillwell probe` does: read every tag once, and find the tags that a server or broker offers."""
