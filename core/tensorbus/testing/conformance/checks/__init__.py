"""The kit's checks, and the shrinking and diagnosis of a failure."""
