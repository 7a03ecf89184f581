"""Webhooks: signed requests that tell other programs of turns, approvals and tasks."""
