"""Images from lines of response."""
