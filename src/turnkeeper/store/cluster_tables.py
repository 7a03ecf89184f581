"""What stands in for a data folder where machines share no disk."""

from sqlalchemy import BigInteger, Column, LargeBinary, Table, Text

from turnkeeper.store.tables import metadata, required, session_key

# The vault. It has no foreign key, because a session's options are sealed before the session exists.
sealed = Table(
    "sealed",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    required("value", LargeBinary),
)

# Each session's latest save, whose manifest names its files in `saved_pieces`.
saves = Table(
    "saves", metadata, session_key(), required("number", BigInteger), required("manifest", LargeBinary)
)

saved_pieces = Table(
    "saved_pieces",
    metadata,
    session_key(),
    Column("name", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    required("data", LargeBinary),
)
