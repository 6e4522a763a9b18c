"""Reaching into an unmodified transformer: prompts, prefixes and adapters."""
