"""A detector's description, and the geometry that it compiles to."""
