"""Do the regions of a model agree with each other?"""
