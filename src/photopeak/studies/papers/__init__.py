"""The three papers' experiments: the only studies that know an instrument's numbers."""
