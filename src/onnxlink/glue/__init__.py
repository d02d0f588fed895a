"""Parts that take their types from what is wired to them: text, one operator or a function."""
