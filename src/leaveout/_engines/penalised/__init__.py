"""Penalised models that are solved on each fold's own features, many folds side by side."""
