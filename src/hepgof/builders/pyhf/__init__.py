"""pyhf workspaces and models."""
