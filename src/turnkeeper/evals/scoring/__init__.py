"""Judges a finished trial by what it did."""
