"""Results directories with synthetic values, for reports that would take too long to fill by running."""

import itertools
import json
from pathlib import Path

import numpy as np

from bench.store.records import CellKey, CellRecord, StoredRequest
from bench.store.result_store import ResultStore
from bench.utils.hashing import hash_json

CI_RESULTS = Path(__file__).parent.parent / "results" / "ci"
RECORD_TEMPLATE = Path(__file__).parent / "fixtures/record_template.json"
SPECIAL_LABELS = [
    "<script>document.title='injected'</script>",
    r"_a_ 50% & #1x | $x^2$ {~} \input",
    "=../../up",
    "[*] `b` --c",
    "Zoë видео 视频",
]
"""Labels with characters that are special in HTML, LaTeX, CSV, paths or Markdown, and non-ASCII letters."""


def write_results(
    directory, cells, shape=(4, 1, 16, 16), store_arrays=False, primary_metric="psnr", published=""
):
    """Writes a results directory and returns it.

    `cells` maps each (method, task, video, seed) to a PSNR, a dictionary of record fields, or None if the
    cell has not run. The fields `scores`, `readings` and `machine` are merged into the record's, and
    `source_size`, `dataset` and `tuning_budget` are stored in the request. With `store_arrays`, the ground
    truth is uniform noise, and each estimate has a constant error that matches its PSNR.
    """
    template = json.loads(RECORD_TEMPLATE.read_text())
    del template["format"]
    store, request_entries = ResultStore(Path(directory)), []
    for key, value in cells.items():
        labels = CellKey(*key)._asdict()
        entry = labels | {"id": hash_json(key), "precision": "fp32", "shape": shape, "start": 0}
        entry |= {"method_key": labels["method"], "task_key": labels["task"], "pixels": labels["video"]}
        request_entries.append(entry)
        if value is None:
            continue
        fields = {"psnr": 20, "seconds": 1, "status": "ok", "message": ""}
        fields |= value if isinstance(value, dict) else {"psnr": value}
        entry |= {name: fields.pop(name, None) for name in ("source_size", "dataset", "tuning_budget")}
        psnr, seconds, is_ok = fields.pop("psnr"), fields.pop("seconds"), fields["status"] == "ok"
        arrays = _make_arrays(shape, psnr) if store_arrays and is_ok else None
        record = template | {
            "id": entry["id"],
            "labels": labels,
            "scores": {"psnr": psnr, "psnr_frames": psnr + 1, "ssim": psnr / 50} if is_ok else {},
            "readings": template["readings"] | {"seconds": seconds, "busy": False} if is_ok else {},
            "changed_defaults": {},
            "frame_mse": [10 ** (-psnr / 10)] * shape[0],
            "progress": [[seconds / 4**n, psnr - 2 * n**1.5] for n in (3, 2, 1) if seconds],
            "arrays": {},
            "extra_arrays": ["codes"] if arrays else [],
        }
        for name in ("scores", "readings", "machine"):
            record[name] = record[name] | fields.pop(name, {})
        store.add_record(CellRecord(**record | fields), arrays)
    store.add_request(
        StoredRequest(
            time=template["time"],
            suite="synthetic",
            commit=None,
            primary_metric=primary_metric,
            published=published,
            cells=request_entries,
        )
    )
    return directory


def _make_arrays(shape, psnr):
    truth = np.random.default_rng(0).uniform(0.25, 0.75, shape).astype(np.float32)
    return {
        "truth": truth,
        "measurements": truth[..., ::2, ::2],
        "estimate": truth + 10 ** (-psnr / 20),
        "extras": {"codes": truth[:, 0, 0]},
    }


def make_grid(get_value, methods="a", tasks="t", videos="v", seeds=(0, 1)):
    """Returns `cells` for `write_results`: `get_value(method, task, video, seed)` for each combination."""
    return {key: get_value(*key) for key in itertools.product(methods, tasks, videos, seeds)}
