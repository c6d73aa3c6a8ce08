"""Networks, losses, training steps and model folders. Needs no GIS library and no Ray."""
