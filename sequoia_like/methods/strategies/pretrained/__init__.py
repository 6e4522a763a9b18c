"""Strategies for pretrained transformers: low-rank adapters, prompts and slow fine-tuning."""
