"""How a design is stored, conditioned and laid out in θ."""
