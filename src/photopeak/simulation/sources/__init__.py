"""Where decays happen, and what they emit."""
