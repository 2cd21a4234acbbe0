"""Passes, pipelines, the planner that picks them, and the traces that they leave."""
