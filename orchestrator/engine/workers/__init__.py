"""What the queue and timer functions do."""
