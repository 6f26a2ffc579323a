"""What linear models share: their coordinates, their fitted form, and steps between fits."""
