"""The seeded fault simulation: the real engine on bad nights, judged by a checker of its own."""
