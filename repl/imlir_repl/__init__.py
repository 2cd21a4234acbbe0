"""The `imlir` command and its terminal REPL."""
