"""Kafka: the outbox publisher, and readers of what it published. Needs the extra `kafka`."""
