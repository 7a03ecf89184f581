"""The storage of a cluster's servers and workers, which keep nothing that matters on their own disks."""

from dataclasses import replace

from turnkeeper.cluster.saves import Saves
from turnkeeper.cluster.shelf import SharedShelf
from turnkeeper.sessions.runtime import Storage
from turnkeeper.sessions.sealing import Sealing
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.shared_vault import SharedVault


def shared(storage: Storage) -> tuple[Storage, SharedShelf]:
    """With the vault and the shelf moved into the database."""
    settings, cipher = storage.settings, Cipher(storage.settings.vault_key)
    sealing = Sealing(SharedVault(storage.database, cipher), settings)
    shelf = SharedShelf(settings, storage.database, Saves(cipher))
    return replace(storage, sealing=sealing, shelf=shelf), shelf
