"""One function for each command. It checks, reads, calls and writes, and holds no algorithm."""
