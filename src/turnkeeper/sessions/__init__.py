"""What callers may ask of a session. Each request becomes a decision in its journal."""
