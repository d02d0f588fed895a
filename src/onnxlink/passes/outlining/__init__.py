"""The steps of outlining: cut a graph into blocks, compare them, and write their functions."""
