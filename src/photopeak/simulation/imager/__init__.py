"""A direction-finding imager's response to far sources."""
