"""Constants of nature, from CODATA."""

ELECTRON_KEV = 510.99895
FINE_STRUCTURE = 1 / 137.036
FWHM_PER_SIGMA = 2.3548  # of a Gaussian
