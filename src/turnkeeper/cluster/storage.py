"""The storage of a cluster's servers and workers, which keep nothing that matters on their own disks."""

from dataclasses import replace

from turnkeeper.api.options import Options
from turnkeeper.cluster.clone_store import SharedCloneStore
from turnkeeper.cluster.snapshots import SnapshotStore
from turnkeeper.cluster.trash import SharedTrash
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.secrets import SecretStore
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.keys import require_keys
from turnkeeper.store.shared_vault import SharedVault

REMEMBERED_OPTIONS = 4096


class _SharedSecretStore(SecretStore):
    def __init__(self, storage: Storage, cipher: Cipher) -> None:
        super().__init__(SharedVault(storage.database, cipher), storage.journal, storage.settings)
        self._remembered: dict[tuple[str, str], Options] = {}

    async def _get_options(self, session_id: str, key: str) -> Options | None:
        """Read options through a cache, which takes a round trip off every turn.

        A key's value never changes.
        """
        options = self._remembered.pop((session_id, key), None) or await super()._get_options(session_id, key)
        if options:
            self._remembered[session_id, key] = options
        if len(self._remembered) > REMEMBERED_OPTIONS:
            del self._remembered[next(iter(self._remembered))]
        return options


def share_storage(storage: Storage) -> tuple[Storage, SharedCloneStore]:
    """Return the storage with its vault, clones and trash moved into the database."""
    cipher = Cipher.of(storage.settings)
    require_keys(storage.database, cipher)
    clones = SharedCloneStore(storage.settings, storage.database, SnapshotStore(cipher))
    secret_store = _SharedSecretStore(storage, cipher)
    trash = SharedTrash(storage.settings, storage.journal, secret_store.vault)
    return replace(storage, secret_store=secret_store, clones=clones, trash=trash), clones
