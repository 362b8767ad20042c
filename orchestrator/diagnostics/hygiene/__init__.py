"""Finds what has gone stale in a plan: dead inputs, lost models, schedules left on."""
