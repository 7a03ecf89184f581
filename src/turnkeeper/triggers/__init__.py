"""Starts tasks on a schedule, or for the issues that get a label."""
