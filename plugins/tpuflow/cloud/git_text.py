"""What is shown of a repository. Its authors and its server may have written anything."""

import re
from urllib.parse import quote

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_HTTPS = re.compile(r"https://([A-Za-z0-9.-]+(?::\d+)?)/(.+)")
#: Of other hosts that are reached by SSH, it is not known that they have pages.
_KNOWN_SSH = re.compile(
    r"(?:ssh://)?git@(github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)(?::22/|[:/])(.+)"
)


def one_line(data: bytes, longest: int) -> str:
    """Return printable text, with no escape sequence, control or change of direction."""
    text = _ESCAPE.sub("", data[: longest * 20].decode(errors="replace"))
    text = " ".join("".join(c for c in text if c.isprintable() or c.isspace()).split())
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def commit_link(url: str, commit: str) -> str | None:
    if not (found := _HTTPS.fullmatch(url) or _KNOWN_SSH.fullmatch(url)):
        return None
    host, path = found[1], quote(found[2].strip("/").removesuffix(".git"), safe="/%")
    if host.endswith(".googlesource.com"):
        return f"https://{host}/{path}/+/{commit}"
    return f"https://{host}/{path}/{'commits' if host == 'bitbucket.org' else 'commit'}/{commit}"
