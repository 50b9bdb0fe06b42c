"""Model specifications: which files belong together, and what the networks observe."""
