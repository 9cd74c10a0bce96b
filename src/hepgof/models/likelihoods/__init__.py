"""How data scatter about their expectation, one kind in each module."""
