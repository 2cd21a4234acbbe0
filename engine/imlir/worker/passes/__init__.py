"""Run passes, plan lowerings, and imlir's own passes."""
