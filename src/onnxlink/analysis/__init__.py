"""The structure of a graph: regions, scopes, and equal tensors and nodes."""
