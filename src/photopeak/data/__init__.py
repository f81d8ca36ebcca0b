"""What the stages hand to each other, and the file format that stores it."""
