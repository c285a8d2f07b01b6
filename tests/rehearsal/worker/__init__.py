"""The hosts of a service-managed fleet, as processes on this machine."""
