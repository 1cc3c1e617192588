"""Three ways to drive combk. Each gives it only K, W, the period, the catalogue and the events."""
