"""The part of the Hub's HTTP API that `huggingface_hub` uses to push and download, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *ignored):
        pass

    def answer(self, content, status=200, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def revision(self, repo):
        return hashlib.sha1(repr(sorted(self.server.repos[repo].items())).encode()).hexdigest()

    def do_PUT(self):
        self.server.blobs[self.path.rpartition("/")[2]] = self.body()
        self.answer({})

    def do_POST(self):
        path, body, url = urlsplit(self.path).path, self.body(), self.server.url
        if path == "/api/repos/create":
            repo = "{organization}/{name}".format(**json.loads(body))
            self.server.repos.setdefault(repo, {})
            self.answer({"url": f"{url}/{repo}"})
        elif path == "/api/validate-yaml":
            self.answer({"errors": [], "warnings": []})
        elif "/preupload/" in path:
            modes = {
                file["path"]: "lfs" if file["path"].endswith(".safetensors") else "regular"
                for file in json.loads(body)["files"]
            }
            self.answer(
                {"files": [{"path": name, "uploadMode": mode, "shouldIgnore": False} for name, mode in modes.items()]}
            )
        elif path.endswith("/info/lfs/objects/batch"):
            objects = [
                item | {"actions": {"upload": {"href": f"{url}/lfs/{item['oid']}"}}}
                for item in json.loads(body)["objects"]
            ]
            self.answer({"transfer": "basic", "objects": objects})
        elif match := re.fullmatch(r"/api/models/(.+)/commit/main", path):
            for line in map(json.loads, body.splitlines()[1:]):
                value = line["value"]
                content = (
                    self.server.blobs[value["oid"]] if line["key"] == "lfsFile" else base64.b64decode(value["content"])
                )
                self.server.repos[match[1]][value["path"]] = content
            self.answer(
                {
                    "commitUrl": f"{url}/{match[1]}/commit/{self.revision(match[1])}",
                    "commitOid": self.revision(match[1]),
                }
            )
        else:
            self.answer({"error": "not part of the stand-in"}, 404)

    def do_GET(self):
        path, repos = unquote(urlsplit(self.path).path), self.server.repos
        if (match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)", path)) and match[1] in repos:
            commit, content = self.revision(match[1]), repos[match[1]].get(match[2])
            if content is None:
                self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
            else:
                self.answer(content, X_Repo_Commit=commit, ETag=f'"{hashlib.sha256(content).hexdigest()}"')
        elif (match := re.fullmatch(r"/api/models/([^/]+/[^/]+)(/revision/[^/]+)?", path)) and match[1] in repos:
            self.answer(
                {
                    "id": match[1],
                    "sha": self.revision(match[1]),
                    "siblings": [{"rfilename": name} for name in repos[match[1]]],
                }
            )
        elif (match := re.fullmatch(r"/api/models/([^/]+/[^/]+)/tree/[^/]+", path)) and match[1] in repos:
            self.answer(
                [
                    {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                    for name, data in repos[match[1]].items()
                ]
            )
        else:
            self.answer({}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET


@contextmanager
def serve_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.blobs, server.url = {}, {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
