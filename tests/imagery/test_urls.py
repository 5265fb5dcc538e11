"""Rasters at URLs. Every address that is asked for is that of the tests' own server."""

import pickle
import socket

import numpy as np
import pytest

from sdrsic.imagery import urls
from sdrsic.imagery.pixels import PLAIN
from sdrsic.imagery.plan import Plan, Source, find_imagery
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.planning import blocks, column, greys, pieces
from tests.imagery.rasters import UTM, noise, write_raster
from tests.imagery.test_plan import SANTIAGO, write_photo


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(urls, "PAUSE", 0.01)


def write_cog(server, side=1024):
    options = {"driver": "COG", "blocksize": 256, "compress": "none", "overviews": "none"}
    write_raster(server.folder / "scene.tif", noise(side, side, 3), **options, **UTM)
    return f"{server.url}/scene.tif"


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("http://user:secret@host/s.tif?sig=abc", "http://host/s.tif"),
        ("https://me:p@ss@host:8080/a@2x.png", "https://host:8080/a@2x.png"),
        ("https://me:a/b?c#d@host/s.tif", "https://host/s.tif"),
        ("https://h/s.tif?X-Amz-Date=1&versionId=7&X-Amz-Signature=f", "https://h/s.tif?versionId=7"),
        ("https://h/s.tif?st=1&se=2&sp=r&sv=3&sr=c&skoid=4&sig=a%2Fb", "https://h/s.tif"),
        ("https://h/s.tif?Expires=1&Signature=a~b&Key-Pair-Id=K", "https://h/s.tif"),
        ("https://h/get?id=7&sr=4326", "https://h/get?id=7&sr=4326"),
        ("https://h/get?key=2020/a.tif&api_key=abc#item", "https://h/get?key=2020/a.tif#item"),
        ("https://h/a b.tif?access_token=abc", "https://h/a b.tif"),
        ("https://h/cog?url=https%3A%2F%2Fs%2Fa.tif%3Fsig%3Dabc", "https://h/cog?url=https%3A%2F%2Fs%2Fa.tif"),
        ("'/vsicurl/http://u:p@h/s.tif?token=abc' is not known", "'/vsicurl/http://h/s.tif' is not known"),
    ],
)
def test_a_password_and_signature_go_and_the_rest_of_a_query_stays(text, public):
    assert urls.without_secrets(text) == public


def test_a_scene_at_a_url_is_read_in_ranges(server):
    url, options = write_cog(server, 2048), {"tile": 256, "bbox": "15.003,-0.003,15.0031,-0.0029"}
    (remote,), (local,) = pieces(url, **options), pieces(server.folder / "scene.tif", **options)
    assert remote == local._replace(place=local.place | {"image": url})
    requests = server.requests()
    assert {name for name, _ in requests} == {"scene.tif"}
    assert 0 < sum(size for _, size in requests) < 2048 * 2048 * 3 / 20


@pytest.mark.parametrize(("user", "query", "needs"), [("", "?sig=secret", "secret"), ("me:secret@", "", "Basic bWU6")])
def test_a_secret_opens_the_file_but_is_in_no_name_or_message(server, capsys, caplog, user, query, needs):
    write_raster(server.folder / "a.tif", blocks([[1000, 2000]], "uint16"), **UTM)
    (server.folder / "bad.tif").write_text("not an image")
    server.misbehave("a.tif", needs=needs, busy=1)
    signed = server.url.replace("//", f"//{user}") + "/{}" + query
    assert column(read := pieces(signed.format("a.tif")), "image") == [f"{server.url}/a.tif"] * 2
    assert greys(read) == [0, 255]
    shown = [repr(pickle.loads(pickle.dumps(Source(signed)))), capsys.readouterr().err]
    assert "503" in caplog.text and "secret" not in caplog.text
    shown += find_imagery([signed.format("gone"), signed.format("a.zip"), signed.replace("http", "ftp")]).errors
    for name, cause in (("gone.tif", "HTTP 404"), ("bad.tif", "cannot be read")):
        with pytest.raises(SdrsicError, match=cause) as refusal:
            pieces(signed.format(name))
        shown.append(str(refusal.value))
    assert len(shown) == 7 and not [text for text in shown if "secret" in text or "#" in text]
    with pytest.raises(SdrsicError, match=r"HTTP 403.*password or a fresh signature"):
        pieces(f"{server.url}/a.tif")


def test_a_new_signature_is_the_same_file_and_new_pixels_are_not(server):
    write_raster(server.folder / "a.tif", blocks([[10]]), **UTM)
    old, new = (Source(f"{server.url}/a.tif?sig={signature}") for signature in "12")
    before = old.name, old.stamp(), old.content()
    assert before == (new.name, new.stamp(), new.content()) and greys(pieces(old.address)) == [10]
    write_raster(server.folder / "a.tif", blocks([[20]]), **UTM)
    assert greys(pieces(old.address)) == [20] and old.stamp() != before[1] and old.content() != before[2]


def test_a_photo_at_a_url_has_its_position_and_date(server):
    write_photo(server.folder / "a.jpg", SANTIAGO, taken="2021:05:03 10:11:12")
    ((place, _),) = pieces(f"{server.url}/a.jpg")
    assert (place["date"], place["geometry"]["coordinates"]) == ("2021-05-03", [-70.50025, -33.86])


@pytest.mark.parametrize("after", [0, 1_000_000])
def test_a_busy_server_is_asked_again_and_then_given_up(server, after):
    url = write_cog(server)
    server.misbehave("scene.tif", busy=2, after=after)
    assert greys(pieces(url, tile=512)) == [128] * 4
    server.misbehave("scene.tif", busy=2)
    assert Source(url).stamp()
    plan = Plan(PLAIN, size=512)
    scene = plan.scene(Source(url))
    server.misbehave("scene.tif", busy=1000, after=after)
    assert all("(HTTP 503). Its server was still busy" in str(piece.picture) for piece in plan.read(scene, [2, 3]))


@pytest.mark.parametrize("after", [0, 1_000_000])
def test_a_stalled_server_is_given_up_once_for_all_its_tiles(server, monkeypatch, after):
    plan = Plan(PLAIN, size=256)
    scene = plan.scene(Source(write_cog(server)))
    monkeypatch.setattr(urls, "SILENCE", 1)
    server.misbehave("scene.tif", stall=True, after=after)
    first, *others = (piece.picture for piece in plan.read(scene, range(8, 16)))
    assert "its server stalled" in str(first) and np.all([other is first for other in others])
    if not after:
        with pytest.raises(SdrsicError, match="its server stalled"):
            scene.source.stamp()


def test_a_port_that_nobody_listens_on_is_named():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(SdrsicError, match="Check the address"):
            urls.remote_version(f"http://127.0.0.1:{bound.getsockname()[1]}/scene.tif")
