"""Recipes on the API."""
