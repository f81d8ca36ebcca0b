"""Sensors and their electronics, from detected photons to recorded events."""
