"""`--cluster`, with a real Dask scheduler and two workers on the loopback address."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch

import bench
from bench.execution import cluster_worker
from helpers import SMALL_RUN_ARGUMENTS, is_running, wait_until

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")


def find_free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


class DaskCluster:
    def __init__(self, directory):
        self.directory, self.address, self.processes = directory, find_free_address(), {}
        port = self.address.rpartition(":")[2]
        self.start_process("scheduler", "scheduler", "--port", port)
        self.client = distributed.Client(self.address, timeout=120, set_as_default=False)

    def start_process(self, name, *arguments):
        """Starts `dask ARGUMENTS` in a separate directory, with its own copy of the module `shared_code`."""
        process_directory = self.directory / name
        process_directory.mkdir(exist_ok=True)
        (process_directory / "shared_code.py").write_text("GAIN = 1\n")
        loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        python_path = os.pathsep.join(filter(None, [str(process_directory), os.environ.get("PYTHONPATH")]))
        self.processes[name] = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *loopback_options],
            cwd=process_directory,
            env=os.environ | {"PYTHONPATH": python_path},
            stderr=subprocess.DEVNULL,
        )

    def start_missing_workers(self):
        for name in ("alpha", "beta"):
            if name not in self.processes:
                self.start_process(name, "worker", self.address, "--name", name, "--nthreads", "2")
        self.client.wait_for_workers(2, timeout=120)

    def kill_process(self, name):
        """Kills the nanny and its worker, but not their descendants, which must exit by themselves."""
        process = self.processes.pop(name)
        for member in [process, *psutil.Process(process.pid).children()]:
            member.kill()
        process.wait()


@pytest.fixture(scope="module")
def _shared_cluster(tmp_path_factory):
    dask = DaskCluster(tmp_path_factory.mktemp("dask"))
    yield dask
    dask.client.close()
    for name in list(dask.processes):
        dask.kill_process(name)


@pytest.fixture
def dask(_shared_cluster):
    _shared_cluster.start_missing_workers()
    return _shared_cluster


def make_blocking_body(tmp_path):
    """Returns a method body that reports its worker and PID, and then hangs, if the file `block` exists."""
    return (
        f"if Path({str(tmp_path / 'block')!r}).exists():\n"
        f"    Path({str(tmp_path)!r}, f'blocked {{Path.cwd().name}} {{os.getpid()}}').touch()\n"
        "    time.sleep(600)"
    )


def wait_for_blocked_cell():
    wait_until(lambda: any(Path().glob("blocked *")))
    _, worker, pid = next(Path().glob("blocked *")).name.split()
    return worker, psutil.Process(int(pid))


def test_cluster_scores_match_a_local_run(dask, run):
    options = {"methods": "tval3d,joint[steps=5]", "tasks": "cs", "seeds": [0, 1], "threads": 2}
    local, on_cluster = run(**options, out="local"), run(**options, cluster=dask.address)
    columns = ["method", "seed", "status", "psnr", "ssim", "threads", "shared"]
    assert on_cluster[columns].equals(local[columns])
    assert run(**options, dry_run=True).action.tolist() == ["reuse"] * 4


def test_cells_are_isolated_run_sequentially_on_a_device_and_receive_their_files(dask, run, plugin):
    @dataclass
    class Reader:
        weights: bench.File
        other_files: tuple[bench.File, ...]

        def reconstruct(self, problem):
            start_time = time.time()
            time.sleep(0.3)
            extras = {"start_time": start_time, "end_time": time.time(), "threads": torch.get_num_threads()}
            extras |= {
                "copied": (self.weights.parent.name, self.other_files[0].parent.name) == ("0", "1"),
                "alpha": Path.cwd().name == "alpha",
            }
            return bench.Result(problem.y, extras | {"gain": float(self.weights.read_text())})

    Path("other_files.txt").touch()
    Path("weights.txt").write_text("0.5")
    methods = ["aborts", "hangs", Reader("weights.txt", ("other_files.txt",))]
    plugin_file = plugin(aborts="os.abort()", hangs="time.sleep(600)")
    rows = run(
        methods=methods, plugins=[plugin_file], seeds=[0, 1], cluster=dask.client, timeout=3, threads=2
    )
    assert rows.status.tolist() == ["failed", "timeout", "ok"] * 2
    first, second = sorted(
        (bench.load("out").extras("reader", seed=seed) for seed in (0, 1)),
        key=lambda extras: extras["start_time"],
    )
    assert first["end_time"] < second["start_time"]
    assert (first["gain"], first["copied"], first["threads"]) == (0.5, True, 2)
    assert dask.client.status == "running"


def test_worker_with_different_source_is_rejected_by_name(dask, run, plugin, caplog):
    Path("shared_code.py").write_text("GAIN = 1\n")
    plugin_file = plugin(mine="import shared_code; assert Path.cwd().name == 'alpha'")
    options = {"methods": "mine", "plugins": [plugin_file], "cluster": dask.address, "seeds": [0, 1]}
    (dask.directory / "beta" / "shared_code.py").write_text("GAIN = 2\n")
    assert run(**options).status.tolist() == ["ok"] * 2
    assert "The worker beta" in caplog.text
    Path("shared_code.py").write_text("GAIN = 3\n")
    with pytest.raises(bench.UsageError, match=r"The worker alpha .* source of shared_code"):
        run(**options)


def test_killed_client_stops_its_cell_and_can_resume(dask, cli, plugin, tmp_path):
    plugin_file = plugin(
        first=f"open({str(tmp_path / 'calls')!r}, 'a').write('x')", second=make_blocking_body(tmp_path)
    )
    arguments = [
        "run",
        *SMALL_RUN_ARGUMENTS,
        "--tasks",
        "cs",
        "--plugin",
        str(plugin_file),
        "--cluster",
        dask.address,
    ]
    assert cli(*arguments, "--methods", "first").returncode == 0
    Path("block").touch()
    client = subprocess.Popen([sys.executable, "-m", "bench", *arguments, "--methods", "first,second"])
    _, cell = wait_for_blocked_cell()
    client.kill()
    client.wait()
    wait_until(lambda: not is_running(cell))
    Path("block").unlink()
    assert cli(*arguments, "--methods", "first,second").returncode == 0
    assert Path("calls").read_text() == "x"
    assert bench.load("out").rows.status.tolist() == ["ok", "ok"]


def test_cell_of_a_killed_worker_is_rescheduled(dask, run, plugin, tmp_path):
    Path("block").touch()
    with ThreadPoolExecutor() as pool:
        plugin_file = plugin(mine=make_blocking_body(tmp_path))
        future = pool.submit(run, methods="mine", plugins=[plugin_file], seeds=[0, 1], cluster=dask.address)
        worker, cell = wait_for_blocked_cell()
        Path("block").unlink()
        dask.kill_process(worker)
        assert future.result(120).status.tolist() == ["ok", "ok"]
    assert not is_running(cell)


def test_slow_result_transfer_completes(dask, run, monkeypatch):
    gather = distributed.Client._gather

    async def gather_slowly(*args, **kwargs):
        await asyncio.sleep(1.5)
        return await gather(*args, **kwargs)

    monkeypatch.setattr(distributed.Client, "_gather", gather_slowly)
    assert run(cluster=dask.address).status.tolist() == ["ok"]


@pytest.fixture
def set_paused(dask):
    """Sets the memory fraction at which the named workers pause, as Dask's memory monitor then does."""

    def set_pause_fraction(dask_worker, names):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9 if dask_worker.name in names else 0.8

    def get_paused_names():
        workers = dask.client.scheduler_info(n_workers=-1)["workers"].values()
        return {worker["name"] for worker in workers if worker["status"] == "paused"}

    def pause_only(*names):
        dask.client.run(set_pause_fraction, names=names)
        wait_until(lambda: get_paused_names() == set(names))

    yield pause_only
    pause_only()


def test_paused_worker_gets_no_cell(dask, run, plugin, set_paused):
    set_paused("alpha")
    plugin_file = plugin(mine="assert Path.cwd().name == 'beta'")
    rows = run(methods="mine", plugins=[plugin_file], seeds=[0, 1], cluster=dask.address)
    assert rows.status.tolist() == ["ok", "ok"]


def test_run_ends_at_the_timeout_if_all_workers_pause_after_submission(dask, run, set_paused, monkeypatch):
    serialize_job = cluster_worker.serialize_job

    def pause_and_serialize(*args):
        set_paused("alpha", "beta")
        return serialize_job(*args)

    monkeypatch.setattr(cluster_worker, "serialize_job", pause_and_serialize)
    with pytest.raises(bench.UsageError, match=r"paused for 1 s .* --memory-limit"):
        run(cluster=dask.address, timeout=1)


def test_running_cell_finishes_on_a_paused_worker(dask, run, plugin, set_paused, tmp_path):
    started, resume = tmp_path / "started", tmp_path / "resume"
    plugin_file = plugin(
        mine=f"Path({str(started)!r}).touch()\nwhile not Path({str(resume)!r}).exists(): time.sleep(0.05)"
    )
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run, methods="mine", plugins=[plugin_file], cluster=dask.address, timeout=60)
        wait_until(started.exists)
        set_paused("alpha", "beta")
        time.sleep(2)  # longer than the interval at which the client refreshes worker statuses
        resume.touch()
        assert future.result(120).status.tolist() == ["ok"]


def test_unreachable_scheduler_is_a_usage_error(run):
    with pytest.raises(bench.UsageError, match=r"Cannot reach a Dask scheduler at 'tcp://127\.0\.0\.1"):
        run(cluster=find_free_address())
    assert not Path("out").exists()
