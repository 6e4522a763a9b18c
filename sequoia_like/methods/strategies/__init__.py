"""The built-in strategies, one to a file, and the mathematics that they share."""
