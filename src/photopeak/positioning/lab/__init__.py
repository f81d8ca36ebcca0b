"""Calibrating a real module from floods and beam scans."""
