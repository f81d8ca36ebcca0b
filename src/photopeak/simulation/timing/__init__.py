"""Light in time, and the stamps that it triggers."""
