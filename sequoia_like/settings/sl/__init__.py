"""Supervised settings: data, its division into tasks, and streams of batches."""
