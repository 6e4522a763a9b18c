"""Learners on fixed features, whose solution is a function of running sums."""
