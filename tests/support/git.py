"""Real git repositories, which take nothing from the user's configuration."""

import os
import subprocess
from pathlib import Path

from tests.support.programs import require

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Repo:
    """A new repository, on the branch `main`."""

    def __init__(self, path, *options):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main", *options)

    def commit(self, subject, files=None, date=None, author="Ada Lovelace"):
        """Return the new commit's hash. A file of None is removed, and `date` is in ISO form."""
        for name, content in (files or {}).items():
            file = self.path / name
            if content is None:
                file.unlink()
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode(content))
            self.git("add", "--force", "--", name)
        options = ["--allow-empty", "--allow-empty-message", "--file=-"]
        self.git("commit", *options, stdin=subject, date=date, author=author)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch, date=None):
        self.git("merge", "--no-ff", "--message", f"Merge {branch}", branch, date=date)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments, stdin="", date=None, author="Ada Lovelace"):
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | ISOLATED
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": author, f"GIT_{role}_EMAIL": "ada@example.com"}
            env |= {f"GIT_{role}_DATE": str(date)} if date else {}
        done = subprocess.run(
            [require("git"), *arguments],
            cwd=self.path,
            env=env,
            input=os.fsencode(stdin),
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip()
