"""The baseline: an encoder, a multihead layer and heads."""
