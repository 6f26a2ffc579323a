"""Bootstrap forests: a tree that never drew a row is a tree of the forest without that row."""
