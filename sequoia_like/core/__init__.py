"""The types that settings and methods share."""
