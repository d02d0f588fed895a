"""The steps of replacing: find the places, fit a part to each, and put it there."""
