"""Runs a command, or a test session, with the simulator in place of the Ascend toolkit."""
