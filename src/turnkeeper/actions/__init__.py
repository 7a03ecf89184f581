"""Declared actions: reading their files, matching messages to them, and making their one request."""
