"""Which values of a parameter do the data allow?"""
