"""Scintillation light, from a deposit to the sensors."""
