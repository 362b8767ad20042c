"""Local stand-ins for the outside services, and a virtual clock."""
