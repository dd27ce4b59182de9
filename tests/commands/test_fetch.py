"""`bench data fetch`, against a server that these tests start. No external URL is requested."""

import hashlib
import io
import logging
import re
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench
from bench.commands.fetch import find_required_downloads
from bench.discovery.registry import Registry

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)


def encode_png(frame):
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, "PNG")
    return stream.getvalue()


FILES = {f"f{index}.png": encode_png(frame) for index, frame in enumerate(FRAMES)} | {
    "gain.txt": b"0.5" + b" " * 99
}
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        _, mode, name = self.path.split("/")
        if mode == "absent":
            return self.send_error(404)
        content = FILES[name]
        self.send_response(200)
        if mode != "unsized":
            self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write({"good": content, "wrong": content[::-1]}.get(mode, content[:20]))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("BENCH_DATA", "data")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requested_paths, http_server.url = [], f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


@dataclass(frozen=True)
class Scaled:
    gain: bench.File | None = None

    def reconstruct(self, problem):
        return float(self.gain.read_text()) * problem.y


def make_plugins(url, gain_url=None, mirrors=()):
    class Plugin:
        @bench.hookimpl
        def bench_videos(self):
            checksums = {name: digest for name, digest in CHECKSUMS.items() if name.endswith(".png")}
            return {"noise": bench.Download(path="sets/noise", url=url, sha256=checksums, terms="Cite us.")}

        @bench.hookimpl
        def bench_downloads(self):
            arguments = {
                "url": f"{gain_url or url}/gain.txt",
                "sha256": CHECKSUMS["gain.txt"],
                "terms": "Share alike.",
            }
            return {"gain": bench.Download(path="gain.txt", mirrors=mirrors, **arguments)}

        @bench.hookimpl
        def bench_methods(self):
            return {"scaled": Scaled}

        @bench.hookimpl
        def bench_suites(self):
            window = {"size": "native", "frames": "all"}
            methods = {"scaled": {"gain": {"download": "gain"}}}
            return {"tiny": {"videos": ["noise"], "tasks": ["approx"], "methods": methods, **window}}

    return [Plugin()]


def test_run_reports_the_fetch_command_and_succeeds_after_fetch(server, caplog):
    plugins = make_plugins(f"{server.url}/good")
    options = {"suite": "tiny", "plugins": plugins, "debug": True, "quiet": True}
    with pytest.raises(bench.UsageError, match="`bench data fetch noise gain`"):
        bench.run(**options)
    assert not server.requested_paths
    with caplog.at_level(logging.INFO, "bench"):
        paths = bench.fetch("Tiny", plugins=plugins)
    assert paths == {"noise": Path("data/sets/noise").absolute(), "gain": Path("data/gain.txt").absolute()}
    assert "Cite us." in caplog.text
    assert "Share alike." in caplog.text
    assert paths["gain"].stat().st_mode & 0o444 == Path("data").stat().st_mode & 0o444
    expected = 20 * np.log10(np.ptp(FRAMES) / np.sqrt(np.square(FRAMES / 2).mean()))
    assert bench.run(**options).psnr[0] == pytest.approx(expected, abs=1e-4)

    server.requested_paths.clear()
    Path("data/sets/noise/f1.png").unlink()
    bench.fetch("noise", "gain", plugins=plugins)
    assert server.requested_paths == ["/good/f1.png"]


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("short", "closed before the end of the file"),
        ("unsized", "truncated or a different file"),
        ("wrong", f"its SHA-256 checksum is not {CHECKSUMS['gain.txt']}"),
        ("absent", "returned 404"),
        ("refused", "refused"),
    ],
)
def test_failed_download_leaves_no_file_and_does_not_stop_others(server, mode, message):
    with socket.socket() as closed:  # bound but not listening, so it refuses connections
        closed.bind(("127.0.0.1", 0))
        failing_url = (
            f"http://127.0.0.1:{closed.getsockname()[1]}" if mode == "refused" else f"{server.url}/{mode}"
        )
        with pytest.raises(
            bench.UsageError, match=f"1 of 2 downloads failed.\ngain: .*{message}.*copy it to"
        ):
            bench.fetch("gain", "noise", plugins=make_plugins(f"{server.url}/good", failing_url))
        assert sorted(path.name for path in Path("data").rglob("*") if path.is_file()) == list(FILES)[:3]
        bench.fetch("gain", plugins=make_plugins(failing_url, mirrors=(f"{server.url}/good/gain.txt",)))
    assert Path("data/gain.txt").read_bytes() == FILES["gain.txt"]


@pytest.mark.parametrize(
    ("name", "message"), [("f1.png", "wrong SHA-256 checksum"), ("f3.jpg", "not part of the download")]
)
def test_unexpected_content_is_neither_used_nor_overwritten(server, name, message):
    plugins = make_plugins(f"{server.url}/good")
    directory = bench.fetch("noise", plugins=plugins)["noise"]
    (directory / "Thumbs.db").touch()
    assert bench.load_clip("noise", frames=3, plugins=plugins).shape == (3, 1, 8, 8)
    (directory / name).write_bytes(FILES["f0.png"])
    for action in (bench.fetch, bench.load_clip):
        with pytest.raises(bench.UsageError, match=f"{name}' .*{message}"):
            action("noise", plugins=plugins)
    assert (directory / name).read_bytes() == FILES["f0.png"]


def test_unwritable_data_directory_is_reported(server):
    Path("data").touch()
    with pytest.raises(bench.UsageError, match="Set BENCH_DATA"):
        bench.fetch("gain", plugins=make_plugins(f"{server.url}/good"))


@pytest.mark.parametrize("path", ["../x", "/x", "a/../../x", "", "C:\\x"])
def test_download_path_must_be_below_the_data_directory(server, path):
    for arguments in ({"path": path, "sha256": "0" * 64}, {"path": "set", "sha256": {path: "0" * 64}}):
        with pytest.raises(ValueError, match="below the data directory"):
            bench.Download(url=server.url, terms="", **arguments)


def test_download_without_url_error_gives_the_destination(server):
    with pytest.raises(bench.UsageError, match=r"no URL.*copy it to .*tractor\.npz"):
        bench.fetch("set8-tractor")


def test_required_downloads_of_suites_and_names():
    def list_download_names(name):
        return [entry.name for entry in find_required_downloads(name, Registry())]

    assert list_download_names("sci") == ["kobe", "traffic", "runner", "drop", "crash", "aerial"]
    assert list_download_names("paper-priors")[-1] == "cifar10"
    assert list_download_names("handwaving+bunny") == ["handwaving"]
    assert list_download_names("quick") == []
    with pytest.raises(bench.UsageError, match=re.escape("Did you mean 'cifar10'?")):
        list_download_names("cifar")


def test_builtin_checksums_match_the_real_files(data):
    downloaded = [
        entry.target
        for entry in Registry().entries["video"].values()
        if entry.is_download and entry.target.location.exists()
    ]
    assert downloaded
    assert not any(download.find_missing_files() for download in downloaded)
