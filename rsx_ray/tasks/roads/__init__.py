"""Road graphs from imagery."""
