"""Heads turn representations into a distribution over actions, and give its loss."""
