"""Our runs and other people's, from the claim to the end."""
