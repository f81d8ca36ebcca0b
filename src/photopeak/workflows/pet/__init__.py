"""PET reconstruction with the corrections that need the simulator."""
