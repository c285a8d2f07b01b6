"""Jobs on the farm."""
