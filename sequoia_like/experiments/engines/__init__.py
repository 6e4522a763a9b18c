"""Where the runs of a study or a sweep take place."""
