"""Which ready targets start: the order, the pools and the breaker."""
