"""Runs every check of hopcast on this machine's GPUs, and leaves an archive of the measurements and verdicts."""

from __future__ import annotations

import argparse
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .checks import CHECKS, Check
from .workbench import Failed, Skipped, Workbench

# The probe's status, and this program's, which CTest shows as skipped.
PROBE_FINDS_NO_GPU = 2
NO_GPU = 77


@dataclass
class Verdict:
    check: str
    outcome: str
    detail: str
    seconds: float


def describe_machine(bench: Workbench) -> None:
    """Raises Skipped if there is no GPU. Any other failure is left for the checks to report."""
    if not Path(bench.probe).exists():
        raise Skipped(f"there is no {bench.probe}; it is built where the CUDA toolkit and NCCL are installed")
    with suppress(Failed):
        if bench.run_together([bench.probe, "--describe", "--output", "gpus.json"], [{}]) == [PROBE_FINDS_NO_GPU]:
            raise Skipped(bench.last_line().replace("error: ", "", 1))
        bench.run_together([str(bench.programs / "hopcast"), "--version"], [{}])
        if shutil.which("nvidia-smi"):
            facts = "name,driver_version,power.limit,clocks.max.sm,pcie.link.gen.max,pcie.link.width.max"
            bench.run_together(["nvidia-smi", f"--query-gpu={facts}", "--format=csv"], [{}])
            bench.run_together(["nvidia-smi", "topo", "-m"], [{}])


def verdict_of(check: Check, bench: Workbench) -> Verdict:
    start = time.monotonic()
    try:
        outcome, detail = "passed", check.run(bench)
    except Skipped as reason:
        outcome, detail = "skipped", str(reason)
    except Failed as reason:
        outcome, detail = "failed", str(reason)
    except Exception as error:
        # An answer that lacks what the check expects must not cost the later checks their turn.
        outcome, detail = "failed", repr(error)
    return Verdict(check.run.__name__, outcome, detail, round(time.monotonic() - start, 1))


def run_checks(bench: Workbench, verdicts: list[Verdict]) -> None:
    """Each check has its share of the time that is left, so a hang in one leaves time for the others."""
    for index, check in enumerate(CHECKS):
        now = time.monotonic()
        seconds = (bench.deadline - now) * check.share / sum(later.share for later in CHECKS[index:])
        log = bench.folder / f"{check.run.__name__}.log"
        verdict = verdict_of(check, replace(bench, log=log, deadline=now + seconds))
        print(f"{verdict.check:14} {verdict.outcome:8} {verdict.seconds:4.0f} s  {verdict.detail}", flush=True)
        verdicts.append(verdict)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(time.strftime("hopcast-checks-%Y%m%d-%H%M%S.tar.gz")),
        help="the archive (hopcast-checks-DATE-TIME.tar.gz)",
    )
    parser.add_argument("--seconds", type=float, default=460, help="the time for all the checks together (460)")
    arguments = parser.parse_args()
    try:
        # It is made now, so that the measurements are not lost for want of a place.
        arguments.output.touch(exist_ok=False)
    except OSError as error:
        parser.error(f"{arguments.output}: {error.strerror}; give another --output")
    return arguments


def main() -> int:
    arguments = read_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    verdicts: list[Verdict] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start = time.monotonic()
        bench = Workbench(arguments.programs.resolve(), folder, folder / "machine.log", start + arguments.seconds)
        try:
            describe_machine(replace(bench, deadline=start + arguments.seconds / 10))
            run_checks(bench, verdicts)
        except Skipped as reason:
            arguments.output.unlink()
            print(f"Skipped because {reason}.")
            return NO_GPU
        except KeyboardInterrupt:
            print("Interrupted.")
        bench.write("verdicts.json", [asdict(verdict) for verdict in verdicts])
        with tarfile.open(arguments.output, "w:gz") as archive:
            archive.add(folder, arcname="hopcast-checks")
    print(f"The measurements, logs and verdicts are in {arguments.output}")
    has_failed = len(verdicts) < len(CHECKS) or any(verdict.outcome == "failed" for verdict in verdicts)
    return 1 if has_failed else 0


sys.exit(main())
