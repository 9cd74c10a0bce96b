"""What drives the uncertainty of a parameter?"""
