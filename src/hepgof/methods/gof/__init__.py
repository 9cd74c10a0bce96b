"""Does the model describe the data, and which points spoil it?"""
