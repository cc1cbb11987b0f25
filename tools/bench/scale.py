"""Times `hopcast` on large clusters and on flawed ones."""

import argparse
import json
import os
import random
import sys
import tempfile

from bench.timed import HEADING, measure

PLAN = "plan --cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256"
ECMP = " --set cluster.routing=ecmp"
MOST_NODES = 131_072
SWEEP = f"collective --cluster dgx-h100:{MOST_NODES}"
CLUSTERS = ["dgx-a100", "dgx-h100", "dgx-h200", "dgx-b200", "mi300x-x8"]


def llama_step(nodes: int) -> str:
    """Each replica has 16 nodes and 32 sequences."""
    job = "--model llama-3.1-405b --seq-len 8192 --tp 8 --pp 16 --virtual-stages 8 --zero 1"
    return f"simulate --cluster dgx-h100:{nodes} {job} --global-batch {2 * nodes}"


def random_flaws(count: int, nodes: int) -> str:
    """Half are slow GPUs, and the rest are NICs and NVLinks."""
    chance = random.Random(1)
    gpus = {f"gpu{chance.randrange(8 * nodes)}": chance.uniform(0.5, 0.95) for _ in range(count // 2)}
    links = {}
    for _ in range(count - len(gpus)):
        link = chance.choice(["nic{}", "gpu{}/nvswitch"]).format(chance.randrange(8))
        links[f"node{chance.randrange(nodes)}/{link}"] = chance.uniform(0.25, 0.95)
    keys = {"slow_gpus": gpus, "degraded_links": links}
    return "".join(f" --set cluster.{key}={json.dumps(each, separators=(',', ':'))}" for key, each in keys.items())


def mixed_cluster(gpus: list[str]) -> str:
    types = [{"gpu": gpu, "nodes": MOST_NODES // len(gpus)} for gpu in gpus]
    return json.dumps({"node_types": types}, separators=(",", ":"))


CASES = {
    "plan": PLAN,
    "plan-slow-gpu": PLAN + " --set cluster.slow_gpus.gpu17=0.7",
    "plan-slow-nic": PLAN + " --set cluster.degraded_links.node3/nic0=0.25",
    "plan-jitter": PLAN + " --jitter 0.03",
    "step-4k": llama_step(512),
    "step-4k-ecmp": llama_step(512) + ECMP,
    "step-16k": llama_step(2048),
    "step-16k-ecmp": llama_step(2048) + ECMP,
    "step-1m": llama_step(MOST_NODES),
    "step-1m-flaws": llama_step(MOST_NODES) + random_flaws(100, MOST_NODES),
    "step-16k-incident": llama_step(2048) + " --incident link=node9/nic0,speed=0,start_s=1,for_s=0.5,every_s=2,times=3",
    "sweep": SWEEP,
    "sweep-flaws": SWEEP + random_flaws(100, MOST_NODES),
    "sweep-2:1": SWEEP + " --set cluster.oversubscription=2",
    "sweep-ecmp": SWEEP + ECMP,
    "sweep-a2a": SWEEP + " --op all_to_all --set cluster.oversubscription=2",
    "sweep-all": SWEEP + " --algorithm all",
    "sweep-pcie-a2a": f"collective --cluster l40s-x8:{MOST_NODES} --op all_to_all",
    "sweep-mixed": "collective --cluster " + mixed_cluster(["h100-sxm", "a100-sxm-80gb"]),
    "plan-qwen": "plan --cluster dgx-h100:64 --model qwen3-235b-a22b --seq-len 4096 --global-batch 4096",
    "plan-deepseek": "plan --cluster hgx-h800:256 --model deepseek-v3 --seq-len 4096 --global-batch 15360 "
    "--precision fp8 --framework deepseek",
    "capacity": "capacity --model llama-3.1-70b --seq-len 8k --global-batch 1024 --tokens 2T --days 45"
    + "".join(f" --cluster {cluster}" for cluster in CLUSTERS),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/benchmark scale", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help="of " + ", ".join(CASES))
    parser.add_argument("--program", required=True, type=os.path.abspath, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in set(options.cases) - set(CASES):
        parser.error(f"there is no case {name}; choose from {', '.join(CASES)}")
    print(HEADING, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(name, "hopcast", [options.program, *CASES[name].split()], folder) for name in options.cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
