"""How a model came to be. Each kind of origin has its own replay and its own picture."""
