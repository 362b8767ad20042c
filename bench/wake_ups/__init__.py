"""A model of a Flex Consumption host whose functions sleep, and the wake-ups that starts wait for on it."""
