"""Engines: the model without a set of rows."""
