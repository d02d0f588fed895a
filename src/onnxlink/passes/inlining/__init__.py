"""The steps of the pass `inline`: counting nodes, keeping defaults and placing bodies."""
