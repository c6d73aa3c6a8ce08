"""What the engine runs: one folder a task, each with a `task` module."""
