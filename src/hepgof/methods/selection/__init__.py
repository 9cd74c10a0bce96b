"""Which model, and how many parameters?"""
