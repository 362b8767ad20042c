"""Makes a plan from the tables of a hand-built refresh loop."""
