"""Any work behind a URL."""
