"""The faults of a result, and which of them its sources already had."""
