"""Takes out of a report whatever is secret, or says whose project it is.

The report holds no keys, metadata or variables to begin with. But it quotes the cloud's messages,
and those name accounts, projects and networks.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tpuflow.core import journal as j
from tpuflow.core.images import Image
from tpuflow.core.tpu import Tpu
from tpuflow.settings import Settings
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.scope import Scope

#: These give nothing away, and to replace them would garble the rest.
COMMON_WORDS = {"default", "tpuflow", "tpu", "true", "false", "/"}
SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSW|KEY|CREDENTIAL|PROXY|AUTH|_CONN", re.I)
#: A shorter value is a switch, such as `true`, and would match parts of other words.
SHORTEST_SECRET = 8

_PUBLIC_HOSTS = r"(?:[\w-]+\.googleapis\.com|cloud\.google\.com|github\.com/(?=\s|$))(?![\w.@:-])"
#: These go first, or a name within one would be replaced and the rest no longer recognised.
_WHOLE = {
    "key": r"-----BEGIN [\s\S]*?(?:-----END [A-Z ]+-----|\Z)|\bAAAA[\w+/=]{20,}",
    "token": r"\b(?:ya29\.|eyJ|1//|AIza|hf_|gh[pous]_)[\w./+=-]{8,}|(?<=Bearer )\S+",
    "url": rf"\b[a-z][a-z0-9+]*://(?!{_PUBLIC_HOSTS})[^\s'\"`)]*[^\s'\"`).,:;]",
    "account": r"[\w.+%-]+@[\w-]+(?:\.[\w-]+)+|\bsystem:serviceaccount:[\w.:-]*\w",
}
_PARTS = {
    "project": r"(?<=\bprojects/)[\w.:-]*\w|(?<![\w.-])\d{10,}(?![\w-])",
    "network": r"(?<=networks/)[\w-]+",
    "address": r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"
    r"|(?<![\w:])(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){7}|[0-9a-f][0-9a-f:]*::[0-9a-f:]*)(?![\w:])",
    "host": r"[\w.-]+\.(?:gke\.goog|internal)\b",
}


def redact(text: str, known: Mapping[str, str]) -> str:
    """`known` gives, for each private word, what it is. `<what>` takes its place."""
    secrets = {word: kind for word, kind in known.items() if kind == "secret"}
    text = _replace_words(text, secrets, r"{}")
    for kind, pattern in _WHOLE.items():
        text = re.sub(pattern, f"<{kind}>", text)
    text = _replace_words(text, known, r"(?<![A-Za-z0-9<]){}(?![A-Za-z0-9>])")
    for kind, pattern in _PARTS.items():
        text = re.sub(pattern, f"<{kind}>", text)
    return text


def _replace_words(text: str, known: Mapping[str, str], around: str) -> str:
    for word in sorted(known, key=len, reverse=True):
        text = re.sub(around.format(re.escape(word)), f"<{known[word]}>", text)
    return text


def private_words(settings: Settings, scope: Scope, seen: Evidence | None) -> dict[str, str]:
    sources = (
        *_of_settings(settings),
        *_of_scope(scope),
        *(_of_evidence(seen) if seen else ()),
        *_secrets(settings),
    )
    return {
        str(word): kind for kind, word in sources if word and str(word).lower() not in COMMON_WORDS
    }


Words = Iterator[tuple[str, object]]


def _secrets(settings: Settings) -> Words:
    for secret in (settings.secret, settings.database_url):
        yield "secret", secret and secret.get_secret_value()
    yield "secret", settings.internet_probe  # It may be a signed URL.
    for name, value in os.environ.items():
        if SECRET_VARIABLE.search(name) and len(value) >= SHORTEST_SECRET:
            yield "secret", value


def _of_settings(settings: Settings) -> Words:
    yield from (("project", settings.project), ("deployment", settings.deployment))
    yield "user", settings.ssh_user
    user, _, host = (settings.ssh_jump_host or "").rpartition("@")
    yield from (("user", user), ("host", host), ("host", re.sub(r":\d+$", "", host)))
    for path in (settings.home, Path.home(), settings.ssh_jump_key, settings.ssh_jump_known_hosts):
        yield "path", path
    if artifacts := settings.artifacts:
        _, is_url, rest = artifacts.partition("://")
        yield "path", artifacts
        yield "path", rest.partition("/")[0] if is_url else Path(artifacts).expanduser().resolve()
    for cluster in settings.clusters:
        yield from (("cluster", cluster.name), ("namespace", cluster.namespace))
        yield "project", cluster.project


def _of_scope(scope: Scope) -> Words:
    gke = scope.gke
    yield from (("cluster", gke.name), ("namespace", gke.namespace), ("queue", gke.queue))
    yield from _of_image(scope.image) if scope.image else ()
    yield from _of_tpu(scope.tpu) if scope.tpu else ()


def _of_image(image: Image) -> Words:
    """Messages name the registry and the repository apart too."""
    host, _, repository = str(image.name).partition("/")
    for word in (str(image), image.name, host, host.partition(":")[0], repository):
        yield "image", word


def _of_tpu(tpu: Tpu) -> Words:
    named = ("existing", "project", "network", "subnetwork", "reservation", "boot_image")
    for field in (*named, "priority_class", "kubernetes_service_account"):
        yield field.replace("_", "-"), getattr(tpu, field)
    yield from (("tag", tag) for tag in tpu.tags)
    yield from (("disk", disk.source) for disk in tpu.disks)
    values = (*tpu.metadata.values(), *tpu.labels.values())
    yield from (("secret", value) for value in values if len(value) >= SHORTEST_SECRET)


def _of_evidence(seen: Evidence) -> Words:
    for event in seen.journal.events:
        if isinstance(event, j.Granted):
            yield "user", event.user
        if isinstance(event, j.Ready):
            yield from (("node", worker.node) for worker in event.workers)
    if seen.last(j.Connected) and not seen.last(j.Prepared):
        # A startup script has failed, and the reason ends with what it printed.
        for line in map(str.strip, seen.reason.splitlines()[1:]):
            yield "secret" if len(line) >= SHORTEST_SECRET else "output", line
