"""The doctor, which checks an installation, and hygiene, which checks a plan in use."""
