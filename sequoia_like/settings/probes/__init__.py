"""Measurements of a method that training cannot notice."""
