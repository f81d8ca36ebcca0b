"""The only code that joins two stages."""
