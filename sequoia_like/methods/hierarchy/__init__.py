"""Agents whose learner gives a command for several steps at a time: HIRO and SPiRL."""
