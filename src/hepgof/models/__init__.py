"""Models: parameters, expected counts with their derivatives, and data."""
