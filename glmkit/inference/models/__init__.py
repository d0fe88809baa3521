"""How each kind of model is prepared, fitted and held."""
