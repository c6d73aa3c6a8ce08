"""The networks of the waste task: a GAN that makes chips, and a classifier of chips."""
