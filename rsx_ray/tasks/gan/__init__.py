"""A GAN that enlarges a sample set of dumps."""
