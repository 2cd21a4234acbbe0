"""How traces are drawn."""
