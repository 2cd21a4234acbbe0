"""Random linalg programs, each with the results that NumPy gives for it. Nothing here asks imlir for an answer."""

from generator.programs import Program, generate

__all__ = ["Program", "generate"]
