"""Model-free agents: each is a head and a routine on the baseline's model and driver."""
