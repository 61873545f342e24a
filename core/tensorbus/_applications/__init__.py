"""Runs the models of applications that call `onnxruntime`: their settings, and what is noted of them.

`tensorbus --help` and every pytest run may import `handover`, so this file imports nothing.
"""
