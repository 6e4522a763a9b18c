"""Reinforcement-learning settings: tasks, lanes of environments, and streams of steps."""
