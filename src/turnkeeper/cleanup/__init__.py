"""Clean-up: removes what is no longer needed, and never the only copy of any work."""
