"""Runs the models of applications that call `onnxruntime`, and keeps statistics and samples of them.

`tensorbus --help` and every pytest run may import `handover`, so this file imports nothing.
"""
