"""Which version steps change meaning, their rewrites, schema bodies, and choosing a target."""
