"""The toy runner, and p-values from its samples."""
