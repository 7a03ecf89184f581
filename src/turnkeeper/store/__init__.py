"""The database, and the private files beside it."""
