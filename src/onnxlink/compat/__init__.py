"""What only the drop-in modules need."""
