"""Sky maps from an imager's counts, and the sources in them."""
