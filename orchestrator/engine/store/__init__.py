"""The storage format, and the one commit through which all state changes."""
