"""Everything distributed, for any task. The only package that imports Ray."""
