"""What a pool's past runs show of its source, and which limit follows from that."""
