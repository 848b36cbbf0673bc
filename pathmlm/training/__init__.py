"""Training with Lightning: settings, data module, modules, callbacks and the run folder."""
