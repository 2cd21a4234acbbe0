"""For the back end `xla`: other dialects as StableHLO."""
