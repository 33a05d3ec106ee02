"""A loopback Google Drive with its OAuth endpoints.

Paths, parameters, scopes and field names come from Drive's published API description, which Google's client
ships. A request or a stored file that departs from it fails the test.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from googleapiclient.discovery_cache import get_static_doc

API = json.loads(get_static_doc("drive", "v3"))
METHODS = API["resources"]["files"]["methods"]
GOOGLE = "application/vnd.google-apps."
EXPORTS = {"document": "text/markdown", "spreadsheet": "text/csv", "presentation": "text/plain"}
SECRET, REFRESH_TOKEN, ACCESS_TOKEN = "client-secret-123", "refresh-token-456", "access-token-789"


class DriveServer:
    page_size = 2

    def __init__(self):
        self.items, self.contents, self.downloads, self.faults = {}, {}, [], []
        self.refusals = []
        """Pairs of a status and a reason, with which the next requests are answered."""
        self.forbidden, self.consent, self.revoked, self.incomplete = set(), {}, False, False
        self._clock = itertools.count(1)

    def add(self, name, content=b"", kind="text/plain", parent=None, **more):
        id = f"id{next(self._clock)}"
        kind = kind if "/" in kind else GOOGLE + kind
        shared = {"driveId": self.items[parent]["driveId"]} if parent and "driveId" in self.items[parent] else {}
        self.items[id] = {"id": id, "name": name, "mimeType": kind, "parents": [parent], "createdTime": self._now()}
        self.items[id] |= shared | more
        self.edit(id, content)
        assert self.items[id].keys() <= API["schemas"]["File"]["properties"].keys()
        return id

    def edit(self, id, content):
        self.contents[id], self.items[id]["modifiedTime"] = content, self._now()
        if not self.items[id]["mimeType"].startswith(GOOGLE):
            self.items[id] |= {"md5Checksum": hashlib.md5(content).hexdigest(), "size": str(len(content))}

    def client(self):
        addresses = {"auth_uri": f"{self.origin}/auth", "token_uri": f"{self.origin}/token"}
        return {"installed": {"client_id": "client-1", "client_secret": SECRET, **addresses}}

    def allow(self, link):
        """The address that a browser is sent to once its user has agreed."""
        assert link.startswith(f"{self.origin}/auth?")
        self.consent = dict(parse_qsl(urlsplit(link).query))
        return f"{self.consent['redirect_uri']}?{urlencode({'state': self.consent['state'], 'code': 'code-1'})}"

    def __enter__(self):
        drive = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                address, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                try:
                    query = dict(parse_qsl(address.query or form.decode()))
                    status, body = drive._answer(address.path, query, self.headers)
                except Exception as fault:
                    drive.faults.append(fault)
                    status, body = _error(400, "badRequest")
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/{API['servicePath']}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self.faults:
            raise self.faults[0]

    def _now(self):
        return f"2026-01-01T00:00:00.{next(self._clock):06}Z"

    def _answer(self, path, query, headers):
        if path == "/token":
            return self._token(query)
        if path == "/revoke":
            self.revoked = query["token"] == REFRESH_TOKEN
            return 200, {}
        assert headers["Authorization"] == f"Bearer {ACCESS_TOKEN}"
        if self.refusals:
            return _error(*self.refusals.pop(0))
        for name in ("list", "get", "export"):
            method = METHODS[name]
            if found := re.fullmatch(f"/{API['servicePath']}{method['path'].replace('{fileId}', '([^/]+)')}", path):
                assert query.keys() <= method["parameters"].keys() | API["parameters"].keys()
                assert self.consent["scope"] in method["scopes"]
                id = query["q"].split("'")[1] if name == "list" else found[1]
                key, sent = self.items.get(id, {}).get("resourceKey"), headers.get("X-Goog-Drive-Resource-Keys", "")
                if key and f"{id}/{key}" not in sent.split(","):
                    return _error(404, "notFound")
                return self._list(query) if name == "list" else self._get(found[1], query, name == "export")
        raise AssertionError(f"{path} is not a read of Drive's files")

    def _token(self, form):
        if form["grant_type"] == "authorization_code":
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert (form["code"], challenge.decode().rstrip("=")) == ("code-1", self.consent["code_challenge"])
        elif self.revoked or (form["refresh_token"], form["client_secret"]) != (REFRESH_TOKEN, SECRET):
            return 400, {"error": "invalid_grant"}
        tokens = {"access_token": ACCESS_TOKEN, "refresh_token": REFRESH_TOKEN, "token_type": "Bearer"}
        return 200, tokens | {"expires_in": 3600, "scope": self.consent["scope"]}

    def _list(self, query):
        parent = re.fullmatch(r"'([\w-]+)' in parents and trashed = false", query["q"])[1]
        found = [item for item in self.items.values() if parent in item["parents"] and not item.get("trashed")]
        if drive_id := self.items[parent].get("driveId"):
            asked = [query.get(name) for name in ("supportsAllDrives", "includeItemsFromAllDrives", "driveId")]
            found = found if asked == ["true", "true", drive_id] and query["corpora"] == "drive" else []
        top, fields = re.fullmatch(r"(.*),files\((.*)\)", query["fields"]).groups()
        assert set(top.split(",")) <= API["schemas"]["FileList"]["properties"].keys()
        start = int(query.get("pageToken", 0))
        end = start + self.page_size
        page = {"files": [_only(item, fields) for item in found[::-1][start:end]], "incompleteSearch": self.incomplete}
        return 200, page | ({"nextPageToken": str(end)} if end < len(found) else {})

    def _get(self, id, query, export):
        item = self.items.get(id)
        if not item or ("driveId" in item and not export and query.get("supportsAllDrives") != "true"):
            return _error(404, "notFound")
        if query.get("alt") != "media":
            return 200, _only(item, query["fields"])
        if id in self.forbidden:
            return _error(403, "cannotDownloadFile")
        assert query.get("mimeType") == EXPORTS.get(item["mimeType"].removeprefix(GOOGLE))
        self.downloads.append(id)
        return 200, self.contents[id]


def _only(item, fields):
    assert set(fields.split(",")) <= API["schemas"]["File"]["properties"].keys()
    return {name: item[name] for name in fields.split(",") if name in item}


def _error(status, reason):
    return status, {"error": {"code": status, "message": reason, "errors": [{"reason": reason, "message": reason}]}}
