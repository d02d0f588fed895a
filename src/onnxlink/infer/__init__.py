"""The one engine for element types, sizes and small values. Ask it through `facts.Facts`."""
