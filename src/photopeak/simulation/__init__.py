"""Gamma rays and scintillation light, from a source to counts on the sensors."""
