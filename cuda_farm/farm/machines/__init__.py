"""Your own machines: their credentials, joining them to a fleet, and removing them."""
