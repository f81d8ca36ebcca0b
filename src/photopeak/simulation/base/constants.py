"""Constants of nature, from CODATA."""

ELECTRON_KEV = 510.99895
FINE_STRUCTURE = 1 / 137.036
