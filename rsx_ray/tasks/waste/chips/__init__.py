"""Building a sample set: candidates from a class map, their chips, and their review."""
