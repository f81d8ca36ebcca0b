"""What every kernel of the simulator reads: geometry as arrays, and random streams."""
