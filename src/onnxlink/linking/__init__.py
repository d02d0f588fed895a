"""The N-way linker, and the merges, branches and loops that are built on it."""
