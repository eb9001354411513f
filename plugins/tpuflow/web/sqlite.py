"""Keeps Airflow's API server from failing with "database is locked" when it runs on SQLite.

SQLite has one write lock, and makes writers wait for it. The server defeats that in two ways.
"""

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from starlette.types import ASGIApp, Receive, Scope, Send

READING = ("GET", "HEAD", "OPTIONS")


def sqlite_middleware(app: "ASGIApp") -> "ASGIApp":
    """On any other database, the server is left as it is."""
    from airflow import settings
    from sqlalchemy import event

    engine = settings.engine
    if engine is None or engine.dialect.name != "sqlite":
        return app
    event.listen(engine, "savepoint", _lock_before_savepoint)
    return _one_writer_at_a_time(app)


def _lock_before_savepoint(connection: "Connection", _name: str | None) -> None:
    """A backfill makes each run in a savepoint, which reads first and then writes.

    A transaction that has read cannot wait for the lock: it fails at once if anyone else writes.
    """
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _one_writer_at_a_time(app: "ASGIApp") -> "ASGIApp":
    """A request writes its audit log on the event loop, so the loop stops while it waits.

    If another request holds the lock, that one needs the loop to commit, and neither goes on.
    """
    turn = asyncio.Lock()

    async def serve(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http" or scope["method"] in READING:
            await app(scope, receive, send)
        else:
            async with turn:
                await app(scope, receive, send)

    return serve
