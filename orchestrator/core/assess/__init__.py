"""Whether one target is due and ready, and if not, why."""
