"""Preparing scenes: orthorectifying, sharpening and classifying, tile by tile."""
