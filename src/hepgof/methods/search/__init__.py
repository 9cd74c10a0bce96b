"""Is there a signal, and how large a one is excluded?"""
