"""Webhooks. They are for admins, since one hears of every session, and has the server post to any address."""

from turnkeeper.api.sessions import Page
from turnkeeper.api.webhooks import CreatedWebhook, NewWebhook, Webhook
from turnkeeper.server.context import Rt
from turnkeeper.server.routing import Router
from turnkeeper.webhooks import control

router = Router()


@router.route("POST", "/webhooks", 201)
async def add_webhook(rt: Rt, body: NewWebhook) -> CreatedWebhook:
    """Add a webhook, which is sent what happens from now on. Only this answer has its secret."""
    return await control.add(rt, body)


@router.route("GET", "/webhooks")
async def list_webhooks(rt: Rt) -> Page[Webhook]:
    """List the webhooks, with how their deliveries are going."""
    return Page(await control.list_all(rt))


@router.route("DELETE", "/webhooks/{webhook}", 204)
async def remove_webhook(rt: Rt, webhook: str) -> None:
    """Remove a webhook. What it has not been sent is given up."""
    await control.remove(rt, webhook)
