"""Records one steady step of a PyTorch training script, with no GPU, for `hopcast simulate --trace`."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from .job import CaptureError, Job

MOST_RANKS = 1 << 20


def read_job() -> Job:
    parser = argparse.ArgumentParser(prog="python -m hopcast.capture", description=__doc__, allow_abbrev=False)
    parser.add_argument("--ranks", type=int, required=True, metavar="N", help="the GPUs of the whole job")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--ranks-per-node", type=int, default=8, metavar="N", help="torchrun's --nproc-per-node (8)")
    parser.add_argument("-m", "--module", action="store_true", help="SCRIPT is a module, as for `python -m`")
    parser.add_argument("script", metavar="SCRIPT", help="as torchrun would be given it")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="the script's own")
    given = parser.parse_args()
    if not 1 <= given.ranks <= MOST_RANKS:
        parser.error(f"--ranks must be from 1 to {MOST_RANKS}")
    if given.ranks_per_node < 1:
        parser.error("--ranks-per-node must be at least 1")
    if not given.module and not Path(given.script).is_file():
        parser.error(f"there is no script {given.script}")
    if given.output.exists() and (not given.output.is_dir() or any(given.output.iterdir())):
        parser.error(f"{given.output} is already there and is not an empty folder; remove it, or name another")
    return Job(given.script, given.module, given.arguments, given.ranks, min(given.ranks, given.ranks_per_node),
               given.output.absolute())  # fmt: skip


def main() -> int:
    job = read_job()
    try:
        if not all(importlib.util.find_spec(name) for name in ("torch", "google", "google.protobuf")):
            raise CaptureError("capturing needs PyTorch and protobuf; in hopcast's clone, run pip install '.[capture]'")
        # A real GPU must stay out of it, so this comes before PyTorch is loaded.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from .launcher import capture

        ranks = capture(job)
    except (CaptureError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    which = ("ranks " if len(ranks) > 1 else "rank ") + ", ".join(map(str, ranks))
    print(f"Captured a step of {which} of {job.ranks}. To predict it, run:")
    print(f"  hopcast simulate --cluster CLUSTER --trace {os.path.relpath(job.output)}")
    return 0


sys.exit(main())
