"""What every service shares: HTTP, sign-in and the clouds' addresses."""
