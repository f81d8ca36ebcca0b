"""Images from lines of response, and sky maps from counts."""
