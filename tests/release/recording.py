"""Puts a pinned release's files back, as if its code had written them a short while ago."""

import json
import re
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from tests.release import cloud

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/recording.json"))
#: Stands for the folder that the recording was made in.
SCRATCH = "/recorded"
#: Long enough for a babysitter's claim to lapse, and for no budget to run out.
AGE = 200
DAY = 86400
#: Their keys are data, not fields.
MAPPINGS = {
    *("changed_versions", "declared", "dimensions", "env", "labels", "metadata", "metrics"),
    *("node_fields", "offsets", "overrides", "secret_metadata", "secrets", "texts", "versions"),
}
JSON_COLUMNS = {"tpuflow_details": ("result", "journal"), "tpuflow_documents": ("body",)}


def with_unknown_fields(value, key=None):
    """Add a field to every object, also within JSON that is stored as text."""
    if isinstance(value, str) and value.startswith('{"'):
        return json.dumps(with_unknown_fields(json.loads(value)))
    if isinstance(value, list):
        return [with_unknown_fields(each) for each in value]
    if not isinstance(value, dict):
        return value
    is_mapping = key in MAPPINGS
    inner = {k: with_unknown_fields(v, None if is_mapping else k) for k, v in value.items()}
    return inner if is_mapping else {**inner, "from_a_later_release": {"a": [1]}}


class Recording:
    """:param edit: Changes each value that tpuflow stored."""

    def __init__(self, folder, scratch, edit=lambda value: value):
        about = json.loads((folder / "recording.json").read_text())
        self.folder, self.scratch, self.edit, self.env = folder, scratch, edit, about["env"]
        self._recorded_at = about["at"]
        self.age = AGE
        self._now = int(time.time())
        self._renamed = {SCRATCH: str(scratch)}

    def text(self, name):
        text = (self.folder / name).read_text()
        text = re.sub(r"(?<![\w.-])\d{10}\b", self._move_seconds, text)
        text = re.sub(r"[\d-]{10}T[\d:]{8}\+0000", self._move_key_expiry, text)
        names = "|".join(map(re.escape, self._renamed))
        return re.sub(rf"({names})\b", lambda found: self._renamed[found[0]], text)

    def json(self, name):
        return json.loads(self.text(name))

    def restore_cloud(self, emulator, held):
        """From now on, files name these TPUs' ids and addresses. Their workers are newly booted."""
        self._renamed |= cloud.restore(emulator, held)

    def restore_home(self, name):
        home = self.scratch / "home"
        for path in (self.folder / name).glob("*/**/*.json"):
            target = home / path.relative_to(self.folder / name)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(json.dumps(self.edit(self.json(path))))
        home.mkdir(exist_ok=True)
        with closing(sqlite3.connect(home / "tpuflow.db", isolation_level=None)) as database:
            database.executescript(self.text(f"{name}/tpuflow.db.sql"))
            database.create_function("edit", 1, self.edit)
            for table, columns in JSON_COLUMNS.items():
                for column in columns:
                    database.execute(f"UPDATE {table} SET {column} = edit({column})")

    @property
    def _shift(self):
        return self._now - self.age - self._recorded_at

    def _move_seconds(self, found):
        is_a_time = abs(int(found[0]) - self._recorded_at) < DAY
        return str(int(found[0]) + self._shift) if is_a_time else found[0]

    def _move_key_expiry(self, found):
        moved = datetime.fromisoformat(found[0]) + timedelta(seconds=self._shift)
        return moved.strftime("%Y-%m-%dT%H:%M:%S%z")
