"""What the client and the workers share. It is packed into each bundle's archive."""
