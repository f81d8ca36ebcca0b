"""Images from lines of response and from sinograms."""
