"""A run's reports, and comparisons between runs."""
