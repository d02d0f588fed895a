"""What `extract` and `split` are made of."""
