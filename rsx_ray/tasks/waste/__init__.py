"""Construction-waste dumps: sample sets, a chip classifier, and the sweep of a city."""
