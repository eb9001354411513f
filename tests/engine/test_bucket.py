"""`gs://` artifacts, through gcsfs and a bucket on loopback that admits one identity."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from google.oauth2.credentials import Credentials

from tpuflow.backends.cloud import Cloud
from tpuflow.core.names import Owner
from tpuflow.results.pages.evidence import gather
from tpuflow.tools.doctor.checks import Examination
from tpuflow.tools.doctor.scope import Scope

ADMITTED = Credentials("admitted")


class Bucket:
    """The few calls of Cloud Storage's JSON API that gcsfs makes for small files."""

    def __init__(self):
        self.objects = {}

    def describe(self, name):
        size = str(len(self.objects[name]))
        return {"kind": "storage#object", "bucket": "ours", "name": name, "size": size}

    async def answer(self, request):
        if request.headers.get("Authorization") != "Bearer admitted":
            return web.json_response({"error": {"code": 403, "message": "denied"}}, status=403)
        if request.path.startswith("/upload/"):
            boundary = b"--" + request.headers["Content-Type"].split('"')[1].encode()
            parts = (await request.read()).split(boundary)[1:3]
            about, content = (part.partition(b"\n\n")[2][:-1] for part in parts)
            name = json.loads(about)["name"]
            self.objects[name] = content
            return web.json_response(self.describe(name))
        name = request.path.partition("/b/ours/o")[2].removeprefix("/")
        if not name:
            names = [n for n in self.objects if n.startswith(request.query.get("prefix", ""))]
            return web.json_response({"items": [self.describe(each) for each in names]})
        if name not in self.objects:
            return web.json_response({"error": {"code": 404, "message": "none"}}, status=404)
        if request.method == "DELETE":
            del self.objects[name]
            return web.Response(status=204)
        if request.query.get("alt") == "media":
            return web.Response(body=self.objects[name][request.http_range])
        return web.json_response(self.describe(name))


@pytest.fixture
async def bucket(bench, monkeypatch):
    bucket, app = Bucket(), web.Application()
    app.router.add_route("*", "/{path:.*}", bucket.answer)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.port}")
        bench.settings = bench.settings.model_copy(update={"artifacts": "gs://ours/logs"})
        yield bucket


async def test_artifacts_are_written_and_read_with_the_identity_of_the_tpu_calls(bench, bucket):
    cloud = Cloud(bench.settings, ADMITTED)
    bench.services = replace(bench.services, settings=bench.settings, cloud=cloud)
    result = await bench.run(run="echo hello")
    await cloud.close()
    assert result.artifacts[0].startswith("gs://ours/logs/")
    (seen,) = await asyncio.to_thread(gather, bench.settings, result, lambda: ADMITTED)
    assert (seen.problem, seen.tails) == (None, {0: "hello"})
    (seen,) = await asyncio.to_thread(gather, bench.settings, result, lambda: Credentials("other"))
    assert "denied" in seen.problem


@pytest.mark.parametrize(("token", "status"), [("admitted", "ok"), ("other", "failed")])
async def test_the_doctor_tries_the_bucket_and_leaves_nothing_in_it(bench, bucket, token, status):
    owner = Owner(deployment="tests", dag="doctor", run="run", test="doctor")
    doctor = Examination(bench.settings, Scope(), owner, print)
    await doctor.run(lambda: Credentials(token))
    (found,) = [each for each in doctor.findings if each.check == "artifacts"]
    assert (found.status, bucket.objects) == (status, {}), found
    assert ("roles/storage.objectUser" in found.remedy) == (status == "failed")
