"""Lowering for a GPU, and for its emulation."""
