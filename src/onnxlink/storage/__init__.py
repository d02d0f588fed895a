"""A weightless graph plus where its weights are; reading and writing files."""
