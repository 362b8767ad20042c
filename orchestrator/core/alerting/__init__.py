"""Finding the causes of trouble, and raising and ending alerts."""
