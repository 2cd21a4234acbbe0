"""The process in which everything that can crash or hang is done, and the memory shared with it."""
