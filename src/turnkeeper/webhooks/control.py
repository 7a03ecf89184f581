"""Adding, listing and removing webhooks."""

from urllib.parse import urlsplit

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.webhooks import EVENT_TYPES, CreatedWebhook, NewWebhook, Webhook, is_subscribed
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Storage
from turnkeeper.sessions.validation import invalid
from turnkeeper.webhooks.sending import check_url, make_secret
from turnkeeper.webhooks.store import Destination, StoredWebhook, WebhookStore


async def add(rt: Storage, new: NewWebhook) -> CreatedWebhook:
    check_url(new.url)
    for pattern in new.events:
        if not any(is_subscribed([pattern], name) for name in EVENT_TYPES):
            raise invalid(f"No event that a webhook gets is {pattern!r}. They are {', '.join(EVENT_TYPES)}.")
    destination = Destination(new.url, make_secret())
    stored = await WebhookStore(rt).add(new_id("hook"), new.events, destination)
    return CreatedWebhook(
        **msgspec.structs.asdict(_to_api_webhook(stored, new.url, 0)), secret=destination.secret
    )


async def list_all(rt: Storage) -> list[Webhook]:
    store = WebhookStore(rt)
    listed = []
    for stored in await store.list_all():
        destination = await store.load_destination(stored.id)
        pending = 0 if stored.progress.disabled_at else await store.count_pending(stored)
        listed.append(_to_api_webhook(stored, destination.url if destination else "", pending))
    return listed


async def remove(rt: Storage, webhook_id: str) -> None:
    if not await WebhookStore(rt).remove(webhook_id):
        raise TurnkeeperError.of("webhook_not_found", f"There is no webhook {webhook_id!r}.")


def _to_api_webhook(stored: StoredWebhook, url: str, pending: int) -> Webhook:
    progress = stored.progress
    password = urlsplit(url).password
    waits = progress.retry_at and pending
    return Webhook(
        id=stored.id,
        url=url.replace(f":{password}@", ":***@", 1) if password else url,
        events=stored.events,
        status="disabled" if progress.disabled_at else "failing" if progress.failures else "active",
        pending=pending,
        dropped=progress.dropped,
        failures=progress.failures,
        error=progress.error,
        retry_at=format_timestamp(progress.retry_at) if waits else None,
        delivered_at=format_timestamp(progress.delivered_at) if progress.delivered_at else None,
        created_at=format_timestamp(stored.created_at),
    )
