"""A folder's record of what braidseg wrote in it.

It is SQLite, whose write lock makes commands that share the folder take turns.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from braidseg.errors import UserError

LEDGER, LEDGER_VERSION = ".braidseg-outputs", 1
WAIT_SECONDS = 600
# Names are stored as bytes, since a file's name need not be valid text.
SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (name, hash, source, PRIMARY KEY (name, hash));
CREATE TABLE IF NOT EXISTS claims (name, source, writer, PRIMARY KEY (name, writer));
CREATE TABLE IF NOT EXISTS workplaces (writer, folder, PRIMARY KEY (writer, folder));
"""


class Ledger:
    """Only a transaction creates it. `refusal` words an error about a file, and why."""

    def __init__(self, folder: Path, refusal: Callable[[str, str], UserError]) -> None:
        self.folder, self.refusal = folder, refusal
        self.turn = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.turn:
            if self._connection is None:
                self.folder.mkdir(parents=True, exist_ok=True)
            with self._opened() as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

    def sql(self, statement: str, *values: str | bytes) -> list[Any]:
        if self._connection is None and not (self.folder / LEDGER).exists():
            return []
        with self.turn, self._opened() as connection:
            return connection.execute(statement, values).fetchall()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / LEDGER
        try:
            if self._connection is None:
                self._connection = sqlite3.connect(
                    path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
                )
                (version,) = self._connection.execute("PRAGMA user_version").fetchone()
                if version > LEDGER_VERSION:
                    raise self.refusal(LEDGER, "is from a newer braidseg")
                stamp = f"PRAGMA user_version = {LEDGER_VERSION};" * (not version)
                self._connection.executescript(SCHEMA + stamp)
            yield self._connection
        except sqlite3.OperationalError as error:
            raise UserError(f"{self.folder} cannot be written to: {error}.") from None
        except sqlite3.DatabaseError:
            raise self.refusal(LEDGER, "lists what braidseg wrote, but is damaged") from None
