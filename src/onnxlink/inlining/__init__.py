"""The inliner: which calls, how many nodes, and stamping their bodies."""
