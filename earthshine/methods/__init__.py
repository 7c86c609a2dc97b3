"""One package for each method: its spec, settings, network, loss and postprocessing."""
