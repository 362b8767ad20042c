"""A report as a file, mailed or put in Blob Storage."""
