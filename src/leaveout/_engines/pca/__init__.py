"""Principal components ahead of a model, both refitted without each set of rows."""
