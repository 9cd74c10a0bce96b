"""Does the choice of background bias the signal?"""
