"""Diagnosis: checks of this machine, and support reports. Nothing here calls a model."""
