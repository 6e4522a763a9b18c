"""A regular package, since continuum installs one named `tests` that would otherwise win."""
