"""GPS traces: read, store, simulate, augment and draw."""
