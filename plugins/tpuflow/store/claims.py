"""At most N holders of a key. Each holds a numbered slot, and the primary key settles races."""

import sqlalchemy as sa

from tpuflow.store.connection import RealmTables
from tpuflow.store.tables import claims


class Claims(RealmTables):
    def take(self, key: str, holder: str, limit: int, expires_at: float | None, now: float) -> bool:
        """Take a slot, or renew the holder's own. Without `expires_at` it never expires."""
        mine = (self._rows(key), claims.c.holder == holder)
        renew = sa.update(claims).where(*mine, ~_expired(now)).values(expires_at=expires_at)
        with self._database.write() as connection:
            if connection.execute(renew).rowcount:
                return True
            connection.execute(sa.delete(claims).where(*mine, _expired(now)))
        taken = self._live(key, now)
        # Slots past a limit that has since been lowered still count against it.
        free = [slot for slot in range(min(limit, len(taken) + 64)) if slot not in taken]
        for slot in free[: max(limit - len(taken), 0)]:
            if self._take_slot(key, slot, holder, expires_at, now):
                return True
        return holder in self.holders(key, now)

    def _take_slot(
        self, key: str, slot: int, holder: str, expires_at: float | None, now: float
    ) -> bool:
        claim = {"holder": holder, "expires_at": expires_at}
        statement = (
            self._database.insert(claims)
            .values(realm=self._realm, key=key, slot=slot, **claim)
            .on_conflict_do_update(
                index_elements=claims.primary_key, set_=claim, where=_expired(now)
            )
            .returning(claims.c.slot)
        )
        try:
            with self._database.write() as connection:
                return connection.execute(statement).first() is not None
        except sa.exc.IntegrityError:  # Another process took a slot for the same holder.
            return False

    def give_back(self, key: str, holder: str) -> None:
        with self._database.write() as connection:
            connection.execute(sa.delete(claims).where(self._rows(key), claims.c.holder == holder))

    def keys_held_by(self, holder: str) -> list[str]:
        mine = (claims.c.realm == self._realm, claims.c.holder == holder)
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(claims.c.key).where(*mine)))

    def holders(self, key: str, now: float) -> list[str]:
        return sorted(self._live(key, now).values())

    def _live(self, key: str, now: float) -> dict[int, str]:
        query = sa.select(claims.c.slot, claims.c.holder).where(self._rows(key), ~_expired(now))
        with self._database.read() as connection:
            return {row.slot: row.holder for row in connection.execute(query)}

    def _rows(self, key: str) -> sa.ColumnElement[bool]:
        return sa.and_(claims.c.realm == self._realm, claims.c.key == key)


def _expired(now: float) -> sa.ColumnElement[bool]:
    return sa.and_(claims.c.expires_at.is_not(None), claims.c.expires_at <= now)
