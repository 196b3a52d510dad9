"""A stand-in for the Hugging Face hub on loopback, which serves folders as repositories."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")
FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def listing(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def digest(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        """Status, headers and body. A repository that is not served counts as gated."""
        path = urlsplit(self.path).path
        match = API.fullmatch(path) or FILE.fullmatch(path)
        if not match or match[1] not in self.server.repositories:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        files = listing(self.server.repositories[match[1]])
        revision = match[2] if match.re is FILE else match[3]
        commit = revision if len(revision or "") == 40 else "0" * 40
        if match.re is FILE:
            if match[3] not in files:
                return 404, {"X-Error-Code": "EntryNotFound"}, b""
            self.server.fetched.add((revision, match[3]))
            file = files[match[3]]
            return 200, {"X-Repo-Commit": commit, "ETag": digest(file)}, file.read_bytes()
        if match[2] == "tree":
            body = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": digest(file)}
                for name, file in files.items()
            ]
        else:
            body = {"id": match[1], "sha": commit, "siblings": [{"rfilename": f} for f in files]}
        return 200, {}, json.dumps(body).encode()

    def do_GET(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def local_hub(repositories):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.fetched = repositories, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
