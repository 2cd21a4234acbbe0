"""Parse, print, inspect and build IR through the bindings."""
