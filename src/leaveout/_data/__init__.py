"""Rows of data: validation, blocks and folds."""
