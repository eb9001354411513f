"""Texts kept by kind and key: saved specs, journals and pins."""

import sqlalchemy as sa

from tpuflow.store.connection import RealmTables
from tpuflow.store.tables import documents


class Documents(RealmTables):
    def put(self, kind: str, key: str, body: str, *, replace: bool = True) -> str:
        """Save a text, such as a model's JSON, and return the one that is now stored."""
        statement = (
            self._database.insert(documents)
            .values(realm=self._realm, kind=kind, key=key, body=body)
            .on_conflict_do_update(
                index_elements=documents.primary_key,
                set_={"body": body if replace else documents.c.body},
            )
            .returning(documents.c.body)
        )
        with self._database.write() as connection:
            return str(connection.scalar(statement))

    def swap(self, kind: str, key: str, old: str, new: str) -> bool:
        """Replace a text only if it is still `old`, and say whether it was."""
        unchanged = (self._of(kind), documents.c.key == key, documents.c.body == old)
        statement = sa.update(documents).where(*unchanged).values(body=new)
        with self._database.write() as connection:
            return bool(connection.execute(statement).rowcount)

    def get(self, kind: str, key: str) -> str | None:
        query = sa.select(documents.c.body).where(self._of(kind), documents.c.key == key)
        with self._database.read() as connection:
            return connection.scalars(query).first()

    def delete(self, kind: str, key: str) -> None:
        with self._database.write() as connection:
            connection.execute(sa.delete(documents).where(self._of(kind), documents.c.key == key))

    def list(self, kind: str) -> dict[str, str]:
        """Return every text of a kind, by key."""
        query = sa.select(documents).where(self._of(kind)).order_by(documents.c.key)
        with self._database.read() as connection:
            return {row.key: row.body for row in connection.execute(query)}

    def _of(self, kind: str) -> sa.ColumnElement[bool]:
        return sa.and_(documents.c.realm == self._realm, documents.c.kind == kind)


class Pins:
    """Values that all tests of a run must agree on, such as an image's digest."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents

    def pin(self, key: str, value: str) -> str:
        """Return the value of whoever pinned first."""
        return self._documents.put("pin", key, value, replace=False)

    def get(self, key: str) -> str | None:
        return self._documents.get("pin", key)
