"""Tasks: work with a test of done. `record.py` has the states, and `steps.py` what is done in each."""
