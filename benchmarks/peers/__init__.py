"""The other side of each speed comparison. Nothing here imports sequoia_like."""
