"""Compile and call functions. Each back end is one module."""
