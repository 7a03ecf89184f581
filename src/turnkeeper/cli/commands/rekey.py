import asyncio

import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.cluster import require_cluster
from turnkeeper.formatting import pluralize
from turnkeeper.settings import load_settings


@click.command("rekey")
@json_option
def command(as_json: bool) -> None:
    """Seal a cluster's database with its new vault key.

    Run it once every server and worker has the new key as TURNKEEPER_VAULT_KEY, and the old one as
    TURNKEEPER_SPARE_VAULT_KEY. Turns go on meanwhile, and it can be repeated.
    """
    require_cluster(settings := load_settings())
    from turnkeeper.runtime.context import open_storage
    from turnkeeper.store.cipher import Cipher
    from turnkeeper.store.keys import rekey, require_keys

    cipher = Cipher.of(settings)
    with open_storage(settings) as storage:
        require_keys(storage.database, cipher)
        count = asyncio.run(rekey(storage.database, cipher))
    text = f"Sealed {pluralize(count, 'row')} anew. Only backups need the spare key now."
    report({"resealed": count}, text, as_json=as_json)
