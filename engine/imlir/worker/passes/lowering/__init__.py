"""Passes that spell an op with others, where upstream's lowering of it is missing or wrong."""
