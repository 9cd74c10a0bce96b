"""The fitter: batched Newton steps, iminuit and the discrete search."""
