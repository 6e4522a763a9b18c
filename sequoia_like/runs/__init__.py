"""What surrounds a run: its directory, its progress display, its process-wide set-up."""
