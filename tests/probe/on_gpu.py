#!/usr/bin/env python3
"""Holds hopcast to a real GPU. Exits with 77, which CTest shows as skipped, if there is none."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
PROBE = BUILD / "hopcast-probe"
SKIPPED = 77


def skip(reason):
    print(f"Skipped because {reason}.")
    sys.exit(SKIPPED)


def hopcast(line):
    run = subprocess.run([BUILD / "hopcast", *line.split(), "--json"], stdout=subprocess.PIPE, text=True, check=False)
    assert run.returncode < 2, line
    return json.loads(run.stdout)


def calibrated():
    """The flags of this machine, with a profile fitted on every other size of its copies. Returns the rest too."""
    subprocess.run([PROBE, "--only", "host,compute", "--output", "all.json"], check=True)
    results = json.loads(Path("all.json").read_text())
    plain = {"from", "to", "size", "time_us", "spread"}
    unseen = [copy for copy in results["copies"] if set(copy) == plain and copy["size"].bit_length() % 2]
    results["copies"] = [copy for copy in results["copies"] if copy not in unseen]
    Path("seen.json").write_text(json.dumps(results))
    Path("cluster.json").write_text(json.dumps(hopcast("calibrate seen.json --output site.json")["clusters"][0]))
    return "--cluster cluster.json --profile site.json", unseen


def copies():
    machine, unseen = calibrated()
    assert unseen
    for copy in unseen:
        time = hopcast(f"transfer {machine} --from {copy['from']} --to {copy['to']} --size {copy['size']}")["time_us"]
        assert abs(time / copy["time_us"] - 1) <= (0.05 if copy["size"] >= 1 << 20 else 0.15), (copy, time)


def step():
    machine, _ = calibrated()
    job = "--model llama-3.2-1b --seq-len 2048 --global-batch 4 --set cluster.gpus_per_node=1"
    answer = hopcast(f"validate {machine} {job} --gpus 1")
    assert answer["ok"], answer


def threshold():
    machine, _ = calibrated()
    layer = "--model qwen3-30b-a3b --backend aggregated --path host-bounce --overlap none --set cluster.gpus_per_node=4"
    Path("tuned.json").write_text(json.dumps(hopcast(f"tune moe {machine} {layer}")))
    answer = hopcast("validate tuned.json --profile site.json")
    assert answer["plans"][0]["over_best_measured"] <= 0.05, answer


def two_processes():
    """Each takes itself for a host of its own, so NCCL lets them share a GPU over loopback."""
    hopcast("validate --cluster dgx-h100:2 --set cluster.gpus_per_node=1 --model gpt2 --seq-len 256 --global-batch 4 "
            "--script script.json")
    shared = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    ranks = [
        subprocess.Popen([PROBE, "--play", "script.json"], env=os.environ | shared | {"RANK": r, "NCCL_HOSTID": r})
        for r in "01"
    ]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert json.loads(Path("hopcast-probe.json").read_text())["runs"]


def sanitizer():
    if not shutil.which("compute-sanitizer"):
        skip("compute-sanitizer is not installed")
    small = ["--largest", "1MiB", "--repeats", "1", "--only", "host,peers,compute,moe"]
    subprocess.run(["compute-sanitizer", "--error-exitcode", "1", PROBE, *small], check=True)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    if not PROBE.exists() or subprocess.run([PROBE, "--describe"], check=False).returncode != 0:
        skip("the probe was not built, or finds no GPU")
    globals()[sys.argv[2]]()
