"""The rules of `simplify`, by family. Each docstring is the rule in plain words."""
