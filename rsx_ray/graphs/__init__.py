"""Road graphs as arrays: decode, clean, stitch, export and score."""
