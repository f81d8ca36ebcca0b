"""Where an event struck, estimated from its light pattern."""
