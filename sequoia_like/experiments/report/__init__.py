"""From a folder of runs to ranked tables and one HTML page."""
