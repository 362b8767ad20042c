"""Pools whose source slows under load: tuned limits beside fixed ones, and the forecast."""
