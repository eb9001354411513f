"""Git's own HTTP server, `git http-backend`, on loopback."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.git import ISOLATED
from tests.support.programs import require


class GitServer(ThreadingHTTPServer):
    """Serves every repository under a folder."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.git = root, require("git")
        #: The `user:token` that it asks for, if any, and all that it was offered.
        self.login, self.offered = None, set()
        #: How many of the next requests get a 503.
        self.outages = 0
        #: Speak the first protocol, which takes no hash that is not a ref's.
        self.is_old = False

    def url(self, repo):
        return f"http://127.0.0.1:{self.server_port}/{repo.path.relative_to(self.root)}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        server.offered |= {login.decode()} - {""}
        if server.outages:
            server.outages -= 1
            self._reply(503, {})
        elif server.login and login.decode() != server.login:
            self._reply(401, {"WWW-Authenticate": 'Basic realm="git"'})
        else:
            head, _, content = self._backend(body).partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self._reply(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET  # noqa: N815

    def _backend(self, body):
        path, _, query = self.path.partition("?")
        env = {
            **ISOLATED,
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if self.server.is_old else self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        filters = [] if self.server.is_old else ["-c", "uploadpack.allowFilter=true"]
        command = [self.server.git, *filters, "http-backend"]
        return subprocess.run(command, env=env, input=body, capture_output=True).stdout

    def _reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def running_git_server(root):
    with GitServer(root) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
