"""Grids, rasters, vectors and storage."""
