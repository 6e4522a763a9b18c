"""Encoders: from a batch of inputs to one vector for each sample."""
