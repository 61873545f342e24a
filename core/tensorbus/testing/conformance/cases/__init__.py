"""The models and inputs that the kit offers to a device."""
