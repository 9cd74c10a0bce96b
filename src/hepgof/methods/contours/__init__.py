"""Confidence regions for two parameters."""
