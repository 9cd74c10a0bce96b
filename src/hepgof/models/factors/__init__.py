"""The factors whose product is a sample, one kind in each module."""
