"""The `latent` method, the training of its generator and its training sets."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench_plugins.methods.common.segments import PreparedFit
from bench_plugins.methods.generative.latent import Latent
from bench_plugins.methods.generative.pretraining import load_generator, train_generator
from bench_plugins.methods.generative.training_images import read_cifar10
from helpers import compute_psnr

SHORT_RUN_PARAMETERS = {"latent.steps": 2, "latent.train_steps": 2, "latent.train_images": 20}


def test_trained_generator_inpaints_its_video_with_frozen_weights():
    clip = bench.load_clip("bunny", size=16, frames=4, start=60, color=False, spare=True)
    network = train_generator(clip.spare[:32], step_count=150, batch_size=8)
    trained_weights = [weight.clone() for weight in network.parameters()]
    problem = bench.make_problem("inpaint", clip)
    result = Latent(steps=100).reconstruct(
        bench.Problem(operator=problem.operator, y=problem.y, prepared=PreparedFit(network=network))
    )
    assert (
        compute_psnr(clip.frames, result.frames)
        > compute_psnr(clip.frames, torch.full(clip.shape, clip.frames.mean())) + 6
    )
    assert all(map(torch.equal, trained_weights, network.parameters()))


def test_cached_weights_are_reused_and_give_same_score(run, monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    cold = run(methods="latent", set=SHORT_RUN_PARAMETERS)
    (weights,) = (path for path in Path(os.environ["BENCH_CACHE"], "files").iterdir() if not path.suffix)
    modification_time = weights.stat().st_mtime_ns
    warm = run(methods="latent", set=SHORT_RUN_PARAMETERS, force=True, seeds=[0, 1])
    assert (warm.psnr[0], weights.stat().st_mtime_ns) == (cold.psnr[0], modification_time)
    assert cold.training_frames[0] == 156
    loaded = run(methods="latent", set={"latent.steps": 2, "latent.weights": weights})
    assert loaded.psnr[0] == cold.psnr[0]
    assert loaded.training_frames.isna().all()
    assert (
        "Expected weights of shapes"
        in run(methods="latent", set={"latent.weights": weights}, size=40).message[0]
    )


def test_cached_weights_are_specific_to_cpu_model(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    operator = bench.make_problem("inpaint", torch.rand(2, 1, 16, 16)).operator
    setup = bench.Setup(operator=operator, training_frames=torch.rand(16, 1, 16, 16))
    paths = []
    for cpu_model in ("Zen 3", "Zen 5", "Zen 3"):
        monkeypatch.setattr("bench.execution.file_cache.describe_machine", {"cpu": cpu_model}.copy)
        paths.append(Latent(train_steps=1)._get_or_train_weights(setup))
    assert paths[0] == paths[2] != paths[1]


def test_latent_runs_with_unwritable_cache_directory(run, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "file" / "cache"))  # even root cannot create it
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert run(methods="latent", set=SHORT_RUN_PARAMETERS).status.tolist() == ["ok"]


def test_too_few_training_frames_skips_cell_with_reason(run):
    row = run(methods="latent", videos="rotating-mnist", frames=80, debug=True).iloc[0]
    assert row.status == "skipped"
    assert "has 10 spare frames" in row.message


def write_cifar_files():
    records = np.random.default_rng(0).integers(0, 256, (6, 3073), np.uint8)
    Path("cifar-10-batches-bin").mkdir()
    records.tofile("cifar-10-batches-bin/data_batch_1.bin")
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add("cifar-10-batches-bin")
    return records


def test_cifar_reader_skips_label_and_reads_three_planes():
    records = write_cifar_files()
    for path in ("cifar.tar.gz", "cifar-10-batches-bin"):
        images = read_cifar10(Path(path), (1, 3, 32, 32), 5)
        assert len(images) == 5
        assert round(float(images[2, 1, 3, 4]) * 255) == records[2, 1 + 1024 + 3 * 32 + 4]
    with pytest.raises(bench.UsageError, match="binary version"):
        read_cifar10(Path("cifar-10-batches-bin/data_batch_1.bin"), (1, 3, 32, 32), 5)


def test_each_training_set_gives_different_generator(run):
    write_cifar_files()
    Path("images/nested").mkdir(parents=True)
    Image.new("RGB", (30, 20), "red").save("images/a.png")
    Image.new("L", (9, 40), 200).save("images/nested/b.JPG")
    methods = [
        "latent[train_on=photographs]",
        "latent[train_on=cifar10,data=cifar.tar.gz]",
        "latent[train_on=folder,data=images]",
    ]
    rows = run(methods=methods, set=SHORT_RUN_PARAMETERS, debug=True)
    assert rows.status.tolist() == ["ok"] * 3
    assert rows.psnr.nunique() == 3


def test_loading_weights_does_not_execute_pickled_code():
    class PickledCall:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save({"weight": PickledCall()}, "weights.pt")
    with pytest.raises(bench.UsageError, match="state_dict"):
        load_generator(Path("weights.pt"), (1, 1, 16, 16), torch.float32)
    assert not Path("executed").exists()
