"""Region features: the store, importers of published files, and image encoders."""
