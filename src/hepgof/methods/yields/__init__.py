"""How many events does a fit predict, and how well?"""
