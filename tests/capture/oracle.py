"""Captures examples/capture/llama.py in many layouts, and writes the figures that the generator is held to."""

import json
import tempfile
from pathlib import Path

import hopcast
from hopcast.capture.job import Job
from hopcast.capture.launcher import capture

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/traces/data/captured_llamas.jsonl"

LARGE = {"layers": 32, "hidden": 4096, "ffn_hidden": 14336, "heads": 32, "kv_heads": 8, "vocab": 128256}
SMALL = {"layers": 8, "hidden": 2048, "ffn_hidden": 5632, "heads": 16, "kv_heads": 4, "vocab": 32768}
WIDE = {"layers": 8, "hidden": 8192, "ffn_hidden": 28672, "heads": 64, "kv_heads": 8, "vocab": 32768}

# Each has a model, its GPUs, and the keys of a job.
CASES = [
    (LARGE, 64, {"zero": 3, "seq_len": 8192}),
    (LARGE, 16, {"zero": 3, "micro_batches": 2}),
    (LARGE, 16, {"zero": 3, "recompute": "full", "seq_len": 8192}),
    (LARGE, 16, {"zero": 2, "micro_batches": 2}),
    (LARGE, 32, {"zero": 3, "shard_group": 8, "micro_batches": 2}),
    (LARGE, 32, {"zero": 3, "tp": 4, "seq_len": 8192}),
    (LARGE, 32, {"zero": 3, "tp": 2, "shard_group": 8, "recompute": "full"}),
    (LARGE, 32, {"zero": 2, "pp": 4, "micro_batches": 4}),
    (WIDE, 32, {"zero": 3, "pp": 2, "micro_batches": 4}),
    (WIDE, 64, {"zero": 2, "pp": 2, "tp": 4, "recompute": "full", "micro_batches": 4}),
    (WIDE, 32, {"zero": 2, "pp": 2, "shard_group": 8, "micro_batches": 2}),
    (WIDE, 64, {"zero": 3, "micro_batch": 2}),
    (WIDE, 16, {"zero": 0, "tp": 8, "micro_batches": 2}),
    (SMALL, 8, {"zero": 3, "micro_batch": 4}),
    (SMALL, 8, {"zero": 0}),
    (SMALL, 8, {"zero": 0, "micro_batch": 2, "micro_batches": 3}),
    (SMALL, 8, {"zero": 0, "micro_batch": 2, "recompute": "full"}),
    (SMALL, 8, {"zero": 0, "pp": 2, "micro_batches": 4}),
]


def flags_of(model, gpus, job):
    values = {**model, **{key: job[key] for key in ("seq_len", "micro_batch", "micro_batches", "tp", "pp")}}
    replicas = gpus // job["tp"] // job["pp"]
    is_ddp = job["zero"] == 0 and job["tp"] == job["pp"] == 1
    if not is_ddp:
        values["replicas"] = replicas // (job.get("shard_group", replicas) if job["zero"] > 0 else 1)
    switches = {"--ddp": is_ddp, "--no-reshard": job["zero"] < 3, "--checkpoint": job.get("recompute") == "full"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
    return flags + [flag for flag, is_on in switches.items() if is_on]


def figures_of(case):
    model, gpus, keys = case
    job = {"seq_len": 4096, "micro_batch": 1, "micro_batches": 1, "tp": 1, "pp": 1, **keys}
    with tempfile.TemporaryDirectory() as folder:
        capture(Job(str(ROOT / "examples/capture/llama.py"), False, flags_of(model, gpus, job), gpus, 8, Path(folder)))
        summary = hopcast.trace(folder)
    job["global_batch"] = job.pop("micro_batches") * job["micro_batch"] * gpus // job["tp"] // job["pp"]
    stages = summary["recorded_ranks"]
    return {
        "model": model,
        "gpus": gpus,
        "job": job,
        "gemm_flops": [stage["gemm_flops"] for stage in stages],
        "peak_gib": [round(stage["peak_memory_gib"], 3) for stage in stages],
        # Over one rank of each stage.
        "messages": [[each[key] for key in ("op", "ranks", "bytes", "calls")] for each in summary["messages"]],
    }


if __name__ == "__main__":
    FIXTURE.write_text("".join(json.dumps(figures_of(case)) + "\n" for case in CASES))
