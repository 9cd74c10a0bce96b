"""The ways in: each turns what a user has into a `Model`."""
