"""How well a model predicts: on new rows, or on its own with their optimism taken out."""
