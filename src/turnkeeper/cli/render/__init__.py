"""Turns events and results into text for a terminal."""
