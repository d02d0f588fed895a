"""What can be known of a model without running it: types, sizes, constants and faults."""
