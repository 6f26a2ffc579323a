"""What is written once for all engines: held-out losses, grids, pairs and nesting."""
