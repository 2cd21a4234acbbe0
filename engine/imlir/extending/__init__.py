"""New IR without a C++ build: intrinsics, and linalg ops written as comprehensions."""
