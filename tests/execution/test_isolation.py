"""A method's failure affects only its own cell, and no process outlives the run."""

import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import bench
from helpers import SMALL_RUN_ARGUMENTS, is_running, wait_until

START_DETACHED_CHILD = """
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
Path("child.tmp").write_text(str(child.pid))
Path("child.tmp").rename("child")
"""


def test_each_failure_affects_only_its_own_cell(cli, plugin):
    plugin_file = plugin(
        raises="raise RuntimeError('error in ' + os.getcwd() + '/data.bin')",
        aborts="print('output before abort'); os.abort()",
        exits="os._exit(0)",
        calls_sys_exit="sys.exit(3)",
        killed="os.kill(os.getpid(), 9)",
        out_of_memory="""
            import resource
            resource.setrlimit(resource.RLIMIT_DATA, (2**31,) * 2)
            bytearray(2**32)
        """,
        hangs="time.sleep(600)",
        nan="x[0, 0, 0, 0] = float('nan')",
        shape="x = x[0]",
        returns_none="x = None",
        prints_50_mb="[print('x' * 10**6) for _ in range(50)]",
        leaves_child=START_DETACHED_CHILD,
        reads_stdin="assert sys.stdin.read() == ''",
    )
    expected = {
        "raises": ("failed", "RuntimeError: error in data.bin (mine.py:"),
        "aborts": ("failed", "SIGABRT"),
        "exits": ("failed", "exited with status 0"),
        "calls_sys_exit": ("failed", "SystemExit: 3"),
        "killed": ("failed", "memory"),
        "out_of_memory": ("failed", "MemoryError"),
        "hangs": ("timeout", "after 5 s"),
        "nan": ("failed", "NaN"),
        "shape": ("failed", "(4, 3, 16, 16), got (3, 16, 16)"),
        "returns_none": ("failed", "got NoneType"),
        "prints_50_mb": ("ok", ""),
        "leaves_child": ("ok", ""),
        "reads_stdin": ("ok", ""),
        "backprojection": ("ok", ""),
    }
    process = cli(
        "run",
        *SMALL_RUN_ARGUMENTS,
        "--tasks",
        "cs",
        "--plugin",
        plugin_file,
        "--methods",
        ",".join(expected),
        "--timeout",
        5,
    )
    assert process.returncode == 1
    rows = {row["method"]: row for row in csv.DictReader(io.StringIO(bench.export("out")))}
    for method, (status, message) in expected.items():
        assert rows[method]["status"] == status
        assert message in rows[method]["message"]
        assert (rows[method]["psnr"] != "") == (status == "ok")
        assert status == "ok" or f"{method}: {status}" in process.stdout
    assert "output before abort" in process.stderr
    assert len(process.stdout + process.stderr) < 30_000
    assert not psutil.pid_exists(int(Path("child").read_text()))


@pytest.mark.parametrize(
    ("signal_number", "jobs"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 1)]
)
def test_interrupted_run_leaves_no_process_and_resumes(cli, plugin, tmp_path, signal_number, jobs):
    blocking_body = "if Path('block').exists():\n" + "\n    ".join(
        ["", *START_DETACHED_CHILD.splitlines(), "time.sleep(600)"]
    )
    plugin_file = plugin(first="open('calls', 'a').write('x')", second=blocking_body)
    Path("block").touch()
    Path("temporary").mkdir()
    arguments = [
        "run",
        *SMALL_RUN_ARGUMENTS,
        "--tasks",
        "cs",
        "--plugin",
        plugin_file,
        "--methods",
        "first,second",
        "--jobs",
        jobs,
    ]
    client = subprocess.Popen(
        [sys.executable, "-m", "bench", *map(str, arguments)],
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: Path("child").exists() and any(Path("out/cells").glob("first*.json")))
    descendants = psutil.Process(client.pid).children(recursive=True)
    assert len(descendants) >= 3
    os.killpg(client.pid, signal_number)
    assert client.wait(60) == (130 if signal_number == signal.SIGINT else -9)
    wait_until(lambda: not any(map(is_running, descendants)))
    assert not list(Path("temporary").glob("bench-*"))
    assert "not run" in bench.report("out")

    Path("block").unlink()
    assert cli(*arguments).returncode == 0
    assert Path("calls").read_text() == "x"
    assert bench.load("out").rows.status.tolist() == ["ok", "ok"]


def test_killed_fork_server_fails_only_one_cell(run, plugin):
    plugin_file = plugin(kills_server="os.kill(os.getppid(), 9); time.sleep(600)")
    assert run(methods="kills_server,backprojection", plugins=[plugin_file]).status.tolist() == [
        "failed",
        "ok",
    ]


def test_spawned_and_forked_processes_give_the_same_score(run, monkeypatch):
    forked = run(methods="joint[steps=2]")
    monkeypatch.setattr("bench.execution.sandbox.can_fork", lambda: False)
    assert run(methods="joint[steps=2]", force=True).psnr[0] == forked.psnr[0]


def test_script_without_a_main_guard_runs_once_and_can_define_its_method():
    Path("script.py").write_text(
        "import bench\n"
        "print('started')\n"
        "GAIN = 1.0\n"
        "class Mine:\n"
        "    def reconstruct(self, problem):\n"
        "        return GAIN * problem.y\n"
        "options = dict(methods=[Mine], tasks='approx', videos='bunny', frames=2, quiet=True)\n"
        "print(bench.run(**options, dry_run=True).action[0], bench.run(**options).psnr[0])\n"
    )

    def run_script():
        return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout

    assert run_script() == "started\nrun 100.0\n"
    Path("script.py").write_text("# another comment\n" + Path("script.py").read_text())
    assert run_script() == "started\nreuse 100.0\n"


def test_debug_runs_in_this_process_and_stores_nothing(run):
    class Failing:
        def reconstruct(self, problem):
            raise ZeroDivisionError(os.getpid())

    with pytest.raises(ZeroDivisionError, match=str(os.getpid())):
        run(methods=Failing, debug=True)
    assert run(debug=True).status.tolist() == ["ok"]
    assert not Path("out").exists()


def test_plugin_file_function_runs_in_a_process_pool(run, plugin):
    header = "import multiprocessing\ndef get_gain(index): return 1"
    body = """
        for start_method in ("forkserver", "spawn"):
            with multiprocessing.get_context(start_method).Pool(1) as pool:
                x = x * pool.map(get_gain, [0])[0]
    """
    rows = run(methods="pooled", tasks="approx", plugins=[plugin(header=header, pooled=body)], timeout=200)
    assert (rows.status[0], rows.psnr[0]) == ("ok", 100)
