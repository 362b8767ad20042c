"""One reader for each kind of payload that a sender may post."""
