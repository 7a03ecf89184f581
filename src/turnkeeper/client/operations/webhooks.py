"""Operations on webhooks."""

from collections.abc import Sequence

from turnkeeper.api.sessions import Page
from turnkeeper.api.webhooks import CreatedWebhook, Webhook
from turnkeeper.client.calls import Call, operation, route


class WebhookOperations:
    @operation
    def add_webhook(self, url: str, *, events: Sequence[str] = ("*",)) -> Call[CreatedWebhook]:
        """Have events of these types, such as `turn.ended` or `task.*`, posted to a URL."""
        return Call("POST", route("webhooks"), CreatedWebhook, {"url": url, "events": events})

    @operation
    def webhooks(self) -> Call[Page[Webhook]]:
        """List the webhooks."""
        return Call("GET", route("webhooks"), Page[Webhook])

    @operation
    def remove_webhook(self, webhook: str) -> Call[None]:
        """Delete a webhook."""
        return Call("DELETE", route("webhooks", webhook), type(None))
