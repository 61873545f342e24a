"""The hybrid executor: one model on one device, with an executor for each kind of node."""
