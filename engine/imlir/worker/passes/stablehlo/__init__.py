"""Passes that StableHLO needs on its way to linalg."""
