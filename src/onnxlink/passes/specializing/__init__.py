"""The pieces of the forward pass that carries sizes and constants through a model."""
