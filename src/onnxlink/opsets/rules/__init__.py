"""The rewrites that the table in `steps` names, by family of operators."""
