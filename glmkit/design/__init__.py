"""From a formula's terms to working columns, and between parameters and predictors."""
