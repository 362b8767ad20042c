"""What jobs have reported: their runs, parts and tables."""
