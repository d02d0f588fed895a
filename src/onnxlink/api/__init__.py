"""The native interface: thin fronts that take paths, protos and Models, and return Models."""
