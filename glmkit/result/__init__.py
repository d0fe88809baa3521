"""The `Fit` that users hold: a thin front over `inference` and `report`, one file a subject."""
