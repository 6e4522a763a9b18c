"""Dreamer: a world model, and behaviour that is learned inside it."""
