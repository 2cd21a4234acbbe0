"""What can be asked of a trace: what changed, where it came from, and which pass broke it."""
