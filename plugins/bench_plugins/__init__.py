"""The built-in plugins. They use only the public names of `bench`, and the same hooks as third-party plugins.

Each hook imports its modules when it is called, so that importing this package does not import PyTorch.
"""

from pathlib import Path

import bench


@bench.hookimpl
def bench_methods() -> dict[str, type]:
    from bench_plugins.methods import backprojection
    from bench_plugins.methods.deep_decoder import method as deep_decoder
    from bench_plugins.methods.external import method as external
    from bench_plugins.methods.generative import joint, latent
    from bench_plugins.methods.hybrid import method as hybrid
    from bench_plugins.methods.total_variation import gap_tv, tval3d

    return {
        "backprojection": backprojection.Backprojection,
        "tval3d": tval3d.Tval3d,
        "gap-tv": gap_tv.GapTv,
        "deep-decoder-up": deep_decoder.UnderParameterized,
        "deep-decoder-op": deep_decoder.OverParameterized,
        "latent": latent.Latent,
        "video-dip": joint.VideoDip,
        "joint": joint.Joint,
        "joint-lowrank": joint.JointLowRank,
        "hybrid": hybrid.Hybrid,
        "external": external.External,
    }


@bench.hookimpl
def bench_metrics() -> dict[str, type]:
    from bench_plugins.metrics import lpips, pixelwise

    return {"psnr_y": pixelwise.LumaPsnr, "temporal_error": pixelwise.TemporalError, "lpips": lpips.Lpips}


@bench.hookimpl
def bench_tasks() -> dict[str, type]:
    from bench_plugins.tasks import identity, masks, projection, sci, superres

    return {
        "denoise": identity.Denoise,
        "inpaint": masks.Inpaint,
        "cs": projection.CompressiveSensing,
        "flutter": masks.Flutter,
        "approx": identity.Approximate,
        "superres": superres.SuperResolve,
        "sci": sci.Snapshots,
    }


@bench.hookimpl
def bench_videos() -> dict[str, type | bench.Download]:
    from bench_plugins.videos import bundled, downloaded

    return {
        "rotating-mnist": bundled.RotatingMnist,
        "cockatoo": bundled.Cockatoo,
        "bunny": bundled.Bunny,
        **downloaded.PAPER_VIDEOS,
        **downloaded.HELD_OUT_VIDEOS,
        **downloaded.SCI_SCENES,
        **downloaded.BAYER_SCENES,
        **downloaded.SET8_CROPS,
    }


@bench.hookimpl
def bench_downloads() -> dict[str, bench.Download]:
    from bench_plugins.videos import downloaded

    return {"cifar10": downloaded.CIFAR10}


@bench.hookimpl
def bench_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "suites").glob("*.toml"))}
