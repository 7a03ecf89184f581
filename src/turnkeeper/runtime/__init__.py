"""What callers and hosts share: storage, secrets, leases and budgets."""
