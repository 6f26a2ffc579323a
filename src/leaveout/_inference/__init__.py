"""Statistics on held-out values: arrays in, numbers out."""
