"""Models that choose a setting by cross-validation, with that choice redone in each fold."""
