import base64
import json
import socket
import stat
import threading
import urllib.request
import webbrowser
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.documents import photograph
from support.drive import ACCESS_TOKEN, REFRESH_TOKEN, SECRET, DriveServer

from flock import FlockError, InputError
from flock.search import Knowledge


@pytest.fixture
def drive(flow, tmp_path, monkeypatch):
    look_up = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.setattr("googleapiclient.http.random.random", lambda: 0.0)  # No waiting between attempts.
    with DriveServer() as drive:
        monkeypatch.setenv("FLOCK_DRIVE_URL", drive.url)
        drive.top = drive.add("Top", kind="folder")
        monkeypatch.setenv("DRIVE_FOLDER", f"https://drive.google.com/drive/u/0/folders/{drive.top}?usp=sharing")
        drive.client_file, drive.token = tmp_path / "client.json", tmp_path / "config/google-drive.json"
        drive.client_file.write_text(json.dumps(drive.client()))
        flow.example("drive", shape="map")
        yield drive


@pytest.fixture
def paste(flow, drive, monkeypatch):
    def sign_in(change=lambda address: address):
        shown = []
        monkeypatch.setattr("flock.cli.commands.auth.tell", lambda *lines: shown.extend(lines))
        monkeypatch.setattr("click.prompt", lambda *_, **__: change(drive.allow(shown[1])))
        return flow.command("auth", "sign-in", "google-drive", drive.client_file, "--no-browser")

    return sign_in


@pytest.fixture
def signed_in(drive, paste):
    assert paste().exit_code == 0
    return drive


def test_signing_in_by_pasting_and_out(flow, signed_in):
    drive = signed_in
    assert drive.consent["scope"] == "https://www.googleapis.com/auth/drive.readonly"
    assert stat.S_IMODE(drive.token.stat().st_mode) == 0o600
    assert flow.command("auth", "sign-out", "google-drive").exit_code == 0
    assert drive.revoked and not drive.token.exists()
    with pytest.raises(InputError, match="flockctl auth sign-in"):
        flow.run()


def test_signing_in_through_a_browser(flow, drive, monkeypatch):
    class Browser:
        def open(self, link, **_):
            threading.Thread(target=lambda: urllib.request.urlopen(drive.allow(link)).close()).start()

    monkeypatch.setattr(webbrowser, "get", lambda *_: Browser())
    done = flow.command("auth", "sign-in", "google-drive", drive.client_file)
    assert (done.exit_code, done.stdout) == (0, "") and REFRESH_TOKEN in drive.token.read_text()


def test_a_wrong_address_or_client_file_is_refused(drive, paste):
    assert "not the address" in paste(lambda address: address.replace("state=", "state=x")).stderr
    assert "access_denied" in paste(lambda address: "http://127.0.0.1/?error=access_denied").stderr
    drive.client_file.write_text('{"type": "service_account"}')
    assert "Desktop app" in paste().stderr
    assert not drive.token.exists()


@pytest.mark.parametrize("shared", [False, True])
def test_only_what_changed_is_downloaded_and_redone(flow, signed_in, shared):
    drive = signed_in
    drive.items[drive.top] |= {"driveId": "team"} if shared else {}
    plan = drive.add("Plan v1.2", b"# Plan", "document", drive.top)
    costs = drive.add("Costs", b"a,b\r\n1,2", "spreadsheet", drive.top)
    drive.add("Pitch", b"Slide one", "presentation", drive.add("Old", kind="folder", parent=drive.top))
    drive.add("Binned", b"Gone", parent=drive.top, trashed=True)
    assert (flow.calls(), flow.calls(), len(drive.downloads)) == (4, 0, 3)
    assert sorted(flow.outputs()) == ["Costs.summary.md", "Old/Pitch.summary.md", "Plan v1.2.summary.md"]
    drive.edit(plan, b"# Plan")
    assert flow.calls() == 0
    drive.edit(plan, b"# New plan")
    assert (flow.calls(), drive.downloads[3:]) == (1, [plan, plan])
    del drive.items[costs]
    assert flow.run().removed == ["Costs.summary.md"]

    stored = b"".join(path.read_bytes() for path in (flow.root / ".flock").rglob("*") if path.is_file())
    assert b"a,b" not in stored
    for secret in (SECRET, REFRESH_TOKEN, ACCESS_TOKEN):
        assert secret not in json.dumps(flow.server.requests) and secret.encode() not in stored


def test_odd_and_duplicate_names_stay_inside_and_apart(flow, signed_in):
    drive, names = signed_in, ["../../up.txt", "/abs.txt", "..", "a\\b\0", "語" * 300, "same.txt", "Same.txt"]
    ids = [drive.add(name, b"Text.", parent=drive.top) for name in names]
    drive.add("x.txt", b"Text.", parent=drive.add("..", kind="folder", parent=drive.top))
    drive.add("Elsewhere", kind="shortcut", parent=drive.top)
    result = flow.run()
    assert (result.failures, result.warnings) == ({}, ["Elsewhere: a Drive shortcut, which is not read."])
    assert {"same.summary.md", f"Same ({ids[-1]}).summary.md"} <= set(flow.outputs())
    assert len(flow.outputs()) == len(list(flow.root.parent.rglob("*.summary.md"))) == 8


def test_a_pdf_is_known_by_its_type(flow, signed_in):
    flow.example("orders", shape="map")
    signed_in.add("Order", (flow.root / "orders/po-301.pdf").read_bytes(), "application/pdf", signed_in.top)
    flow.example("drive", shape="map")
    flow.run()
    assert flow.sent[1]["messages"][-1]["content"][-1]["type"] == "file"


def test_rate_limits_are_waited_out_and_failures_lose_nothing(flow, signed_in):
    drive = signed_in
    first, _ = (drive.add(name, b"Text.", parent=drive.top) for name in ("a.txt", "b.txt"))
    drive.refusals = [(429, "rateLimitExceeded"), (403, "userRateLimitExceeded"), (503, "backendError")]
    assert flow.calls() == 3
    drive.edit(first, b"More.")
    drive.forbidden.add(first)
    assert "403" in flow.run().failures["a.txt"]
    drive.refusals = [(429, "rateLimitExceeded")] * 7
    with pytest.raises(FlockError, match="429"):
        flow.run()
    drive.incomplete = True
    with pytest.raises(FlockError, match="only part"):
        flow.run()
    drive.revoked = True
    with pytest.raises(InputError, match="expired or was revoked"):
        flow.run()
    assert len(flow.outputs()) == 2


def test_resource_keys_are_sent_and_a_docs_pictures_are_pictures(flow, signed_in, monkeypatch):
    drive, picture = signed_in, base64.b64encode(photograph(side=400)).decode()
    top = drive.add("Old", kind="folder", resourceKey="0-top")
    inner = drive.add("Inner", kind="folder", parent=top, resourceKey="0-inner")
    drive.add("Trip", f"[image1]: <data:image/png;base64,{picture}>".encode(), "document", inner, resourceKey="0-doc")
    monkeypatch.setenv("DRIVE_FOLDER", f"https://drive.google.com/drive/folders/{top}?resourcekey=0-top&usp=sharing")
    assert flow.calls(reads="images") == 2 and "0-top" not in json.dumps(flow.sent)
    assert len(flow.text_of(flow.sent[-1])) < 100
    assert flow.sent[-1]["messages"][-1]["content"][-1]["image_url"]["url"].endswith(picture)


def test_knowledge_follows_a_drive_folder(signed_in, tmp_path):
    drive, link = signed_in, f"https://drive.google.com/drive/folders/{signed_in.top}"
    id = drive.add("Returns", b"A refund takes a week.", "document", drive.top)
    for _ in range(2):
        knowledge = Knowledge(link, embedder=False, index=tmp_path / "index")
        assert [found.path for found in knowledge.search("refunds")] == ["Returns"] and drive.downloads == [id]
    drive.items[id]["trashed"] = True
    knowledge.update()
    assert knowledge.search("refunds") == []


def test_replicas_that_search_one_folder_take_turns_to_copy_it(signed_in, tmp_path):
    def search(_):
        knowledge = Knowledge(f"https://drive.google.com/drive/folders/{drive.top}", embedder=False, index=tmp_path)
        return {found.path: found.text for found in knowledge.search("refunds", limit=20)}

    drive = signed_in
    texts = {f"{number}.txt": f"Refunds take {number} days." for number in range(20)}
    ids = [drive.add(name, text.encode(), parent=drive.top) for name, text in texts.items()]
    with ThreadPoolExecutor() as replicas:
        assert list(replicas.map(search, range(4))) == [texts] * 4
    assert sorted(drive.downloads) == sorted(ids)
