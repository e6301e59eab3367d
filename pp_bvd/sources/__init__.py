"""Every way in (a model, named parameters, arrays, the trace alone) gives one `Ensemble`."""
