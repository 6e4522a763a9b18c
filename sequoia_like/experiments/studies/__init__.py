"""Many runs: a study's grid, and a sweep's trials."""
