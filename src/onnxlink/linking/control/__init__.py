"""Parts as the subgraphs of an If or a Loop: `switch`, `loop` and `for_each`."""
