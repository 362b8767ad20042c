"""Finding the cause of each symptom, and raising and ending alerts."""
