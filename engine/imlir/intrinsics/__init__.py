"""New IR without a C++ build: intrinsics, and linalg ops written as comprehensions."""

__all__ = ["comprehension", "conversions", "decorator", "named_ops"]
