"""The model that a trial talks to: scripted, or a real one behind a proxy."""
