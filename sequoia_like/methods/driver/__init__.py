"""The training machinery that every learner shares, and the interface of strategies."""
