"""A real image registry on loopback, and tiny images to push to it."""

import hashlib
import json
import re
import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.support.programs import require

OCI = "application/vnd.oci.image"


class Registry:
    def __init__(self, host):
        self.host = host
        self._client = httpx.Client(base_url=f"http://{host}/v2/", trust_env=False, timeout=60)

    def push(self, repository, tag, created="2026-01-01T00:00:00Z", *, index=False):
        """Return the digest of a new image without layers, or of an index that lists it."""
        platform = {"os": "linux", "architecture": "amd64"}
        rootfs = {"type": "layers", "diff_ids": []}
        config = json.dumps({**platform, "created": created, "rootfs": rootfs, "author": tag})
        described = _describe("config", config)
        upload = self._client.post(f"{repository}/blobs/uploads/").headers["Location"]
        url = f"{upload}&digest={described['digest']}"
        self._client.put(url, content=config).raise_for_status()
        image = self._put(repository, tag, "manifest", config=described, layers=[])
        if index:
            image = self._put(repository, tag, "index", manifests=[{**image, "platform": platform}])
        return image["digest"]

    def alias(self, repository, tag, existing):
        """Give an image one more tag."""
        kind = f"{OCI}.manifest.v1+json"
        image = self._client.get(f"{repository}/manifests/{existing}", headers={"Accept": kind})
        url, headers = f"{repository}/manifests/{tag}", {"Content-Type": kind}
        self._client.put(url, content=image.content, headers=headers).raise_for_status()

    def _put(self, repository, tag, kind, **fields):
        body = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}.v1+json", **fields})
        described = _describe(kind, body)
        headers = {"Content-Type": described["mediaType"]}
        url = f"{repository}/manifests/{tag}"
        self._client.put(url, content=body, headers=headers).raise_for_status()
        return described


def _describe(kind, text):
    digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    return {"mediaType": f"{OCI}.{kind}.v1+json", "digest": digest, "size": len(text)}


@contextmanager
def running_registry(folder):
    config = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": "127.0.0.1:0"}}
    (folder / "registry.yaml").write_text(json.dumps(config))
    command, log = [require("docker-registry"), "serve", "registry.yaml"], folder / "registry.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env={}, stdout=output, stderr=output) as process,
    ):
        try:
            while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield Registry(listening[1])
        finally:
            process.kill()
