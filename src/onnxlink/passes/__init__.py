"""Transformations. Each edits a skeleton that it owns, and returns a report of what it did."""
