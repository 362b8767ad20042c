"""How often reports were on time, why they were not, and where the refresh time went."""
