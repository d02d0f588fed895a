"""The changes that `edit` makes on request, one kind in each module."""
