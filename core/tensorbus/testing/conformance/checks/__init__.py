"""What the kit holds a device to, and how it explains a failure."""
