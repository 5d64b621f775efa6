"""A product API, and the gateway in front of it."""
