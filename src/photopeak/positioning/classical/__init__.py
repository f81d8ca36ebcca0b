"""Estimators without a network."""
