"""Gamma rays, positrons and electrons, from a decay to the energy that they leave."""
