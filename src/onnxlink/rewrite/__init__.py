"""The driver that replaces nodes, and the builder that rules write with."""
