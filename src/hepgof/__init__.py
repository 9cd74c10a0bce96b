"""Goodness of fit, background-order selection and discrete profiling."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so that the import is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
