"""The demo, and the generated towns that it and the tests use."""
