"""Leases on rows with the columns `holder` and `lease_until`: one server at a time sends for each."""

import secrets

from sqlalchemy import ColumnElement, Table, or_

from turnkeeper.settings import Settings


def name_holder(settings: Settings) -> str:
    """Name this process. A data folder has one server at a time, which takes its predecessor's leases."""
    return secrets.token_hex(8) if settings.database_url else "local"


def is_free_for(holder: str, table: Table, now: float) -> ColumnElement[bool]:
    return or_(table.c.holder.is_(None), table.c.holder == holder, table.c.lease_until < now)
