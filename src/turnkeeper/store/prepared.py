"""Statements that every turn or commit runs, compiled once and given straight to the driver.

SQLAlchemy's way to the driver and back costs several times what such a statement does.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler


class Prepared:
    """Parameters and results must be of types that the drivers take as they are: text, bytes, numbers."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], SQLCompiler] = {}

    def run(self, connection: Connection, **parameters: Any) -> Sequence[Any] | None:
        """Run the statement, and return its first row, if any.

        The parameters also choose the columns written.
        """
        dialect = connection.dialect
        driver = connection.connection.dbapi_connection
        assert driver
        if (compiled := self._compiled.get(key := (dialect.name, *parameters))) is None:
            compiled = self._compiled[key] = dialect.statement_compiler(
                dialect, self._statement, column_keys=list(parameters)
            )
        names = compiled.positiontup
        try:
            cursor = driver.cursor()
            cursor.execute(compiled.string, parameters if names is None else [parameters[n] for n in names])
            rows = cursor.fetchall() if cursor.description else ()
        except dialect.loaded_dbapi.Error as error:
            if gone := dialect.is_disconnect(error, driver, None):
                # As SQLAlchemy would: the pool's other connections have gone too.
                connection.invalidate(error)
                connection.engine.pool.dispose()
            raise DBAPIError(compiled.string, None, error, connection_invalidated=gone) from error
        return rows[0] if rows else None

    def value(self, connection: Connection, **parameters: Any) -> Any:
        """Run a statement that gives exactly one value, and return it."""
        (value,) = self.run(connection, **parameters) or ()
        return value
