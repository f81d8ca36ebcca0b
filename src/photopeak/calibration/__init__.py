"""From the scan of a gamma imager to its system matrix."""
