"""The web UI's HTTP API and its command, without a browser."""

import json
import signal
import threading
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

import shapedex
from shapedex.cli.ui import run_ui
from shapedex.ui.server import UiServer
from shapedex.ui.session import Session
from shapedex.ui.uploads import MAX_UPLOAD_BYTES
from support.plates import draw_plate
from support.server import READ_TOKEN, TOKEN, run_server
from support.species import add_species

pytestmark = pytest.mark.shared_store


@pytest.fixture
def ui(db, tmp_path):
    with UiServer(Session(db, tmp_path / "uploads"), port=0) as server:
        yield server


def send_request(ui, path, body=b"{}", **headers):
    """Return the response's status code, and its Location header or else its body."""
    with closing(HTTPConnection(ui.origin.removeprefix("http://"))) as connection:
        connection.request("POST" if body else "GET", path, body, {"Authorization": f"Bearer {ui.token}"} | headers)
        response = connection.getresponse()
        return response.status, response.getheader("location") or response.read()


def call_operation(ui, operation, **parameters):
    return json.loads(send_request(ui, f"/api/{operation}", json.dumps(parameters))[1])


def test_access_checks_and_read_only_token(tmp_path):
    with run_server(tmp_path / "store.duckdb", read_tokens=[READ_TOKEN]) as server:
        with shapedex.connect(server.url, TOKEN) as db:
            shape_id = add_species(db, 1).shapes()[0].id
        with shapedex.connect(server.url, READ_TOKEN) as db, UiServer(Session(db, tmp_path / "uploads"), 0) as ui:
            assert call_operation(ui, "get_overview")["can_write"] is False
            edit = {"collection": "trees", "action": "confirm", "ids": [shape_id], "request_id": "1"}
            assert send_request(ui, "/api/apply_edit", json.dumps(edit))[0] == 403
            assert send_request(ui, "/api/start_retracing", json.dumps(edit))[0] == 403
            assert send_request(ui, "/api/upload_file?collection=trees&name=a.png")[0] == 403
            assert send_request(ui, "/api/get_overview", Authorization="Bearer other")[0] == 401
            assert send_request(ui, "/api/get_overview", Host="example.invalid")[0] == 403
            assert send_request(ui, "/api/get_overview", Origin="http://example.invalid")[0] == 403
            assert send_request(ui, "/../app.py", None)[0] == 404
            launch_path = ui.launch_url.removeprefix(ui.origin)
            assert [send_request(ui, launch_path, None)[1] for _ in range(2)] == [f"/?token={ui.token}", "/"]
    assert not (tmp_path / "uploads").exists()


def test_an_edit_is_applied_once_and_only_to_the_expected_shapes(ui, db):
    trees = add_species(db, 1)
    edit = {"collection": "trees", "action": "label", "label_key": "site", "request_id": "1"}
    for expected_count, message in ((2, "no longer selects 2"), (4, "no longer selects 4"), (10**6, "at most 100,000")):
        assert message in call_operation(ui, "apply_edit", **edit, expected_count=expected_count)["error"]
    for value in ("north", "south"):
        call_operation(ui, "apply_edit", **edit, expected_count=3, label_value=value)
    assert [shape.metadata["site"] for shape in trees.shapes()] == ["north"] * 3


def test_uploads_and_cancellation(ui, db, tmp_path):
    plates, upload_path = db.create_collection("plates"), "/api/upload_file?collection=plates&name="
    assert send_request(ui, f"{upload_path}../a.png")[0] == 400
    assert send_request(ui, f"{upload_path}a.png", **{"Content-Length": str(MAX_UPLOAD_BYTES + 1)})[0] == 413
    names = [json.loads(send_request(ui, f"{upload_path}a.png", body)[1])["name"] for body in (b"1", b"2", b"1")]
    assert names == ["a.png", "a (2).png", "a.png"]
    paths = [tmp_path / f"{index}.png" for index in range(20)]  # More than one batch.
    for path in paths:
        draw_plate(3).save(path)
    cancellation = threading.Event()
    job = ui.session.start_add(plates, lambda collection: cancellation.wait() and [collection.add(paths)])
    assert "another add is running" in call_operation(ui, "start_add", collection="plates", names=names)["error"]
    call_operation(ui, "cancel_add")
    cancellation.set()
    job.join()
    assert job.get_status()["state"] == "cancelled" and len(plates) < len(paths)


def test_an_original_is_served_only_on_request_and_if_unchanged(ui, db, tmp_path):
    draw_plate(3).save(path := tmp_path / "a.png")
    [image_id] = db.create_collection("plates").add(path).image_ids
    assert call_operation(ui, "get_original", image=image_id) == {"url": None, "needs_option": True}
    ui.session.shows_originals = True
    assert call_operation(ui, "get_original", image=image_id)["url"].startswith("data:image/jpeg")
    draw_plate(4).save(path)
    assert call_operation(ui, "get_original", image=image_id) == {"url": None}


def test_the_command_adds_a_directory_and_stops_on_sigterm(working_directory, tmp_path, monkeypatch, request):
    (tmp_path / "plates").mkdir()
    draw_plate(3, 4).save(tmp_path / "plates" / "a.png")
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    observations = []

    def inspect_server(server):
        server.session.job.join()
        observations.extend([server.url, call_operation(server, "get_original", image=1)])
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(UiServer, "wait_until_stopped", inspect_server)
    result = CliRunner().invoke(run_ui, ["plates", "--no-browser", "--port", "0"], catch_exceptions=False)
    assert result.exit_code == 0 and observations[0] in result.output and observations[1]["url"] is None
    with shapedex.connect(tmp_path / "shapedex.duckdb") as db:
        assert len(db.collection("plates")) == 2
