"""Holds hopcast's traces to mlc-chakra and HolisticTraceAnalysis. tools/check-exports runs this."""

import json
import logging
import math
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

from chakra.schema.protobuf import et_def_pb2 as schema
from chakra.src.third_party.utils.protolib import decodeMessage, openFileRd
from hta.trace_analysis import TraceAnalysis

CLUSTER = "--cluster dgx-a100:2 --set model.layers=8 --seq-len 2k --global-batch 32"
JOBS = [
    "--model llama-2-7b --tp 4 --pp 2",
    "--model llama-2-7b --zero 3",
    "--model llama-2-7b --tp 2 --cp 2",
    "--model llama-2-7b --pp 4 --schedule zb1p",
    "--model mixtral-8x7b --ep 8",
]
# Chakra's feeder reads each attribute from this field alone.
FIELDS = {
    "comm_type": "int64_val",
    "comm_size": "int64_val",
    "comm_src": "int32_val",
    "comm_dst": "int32_val",
    "comm_tag": "int32_val",
    "pg_name": "string_val",
    "is_cpu_op": "bool_val",
}


def hopcast(line: str) -> dict:
    return json.loads(subprocess.check_output([sys.argv[1], *line.split(), "--json"]))


def nodes_of(path: Path) -> list:
    nodes = []
    with openFileRd(str(path)) as file:
        assert decodeMessage(file, metadata := schema.GlobalMetadata()) and metadata.version == "1.0.0"
        while decodeMessage(file, node := schema.Node()):
            nodes.append(node)
    return nodes


def check_chakra(folder: Path, step_us: float) -> int:
    """Every dependency is met in time, groups agree on their collectives, and each send has its receive."""
    collectives = defaultdict(lambda: defaultdict(list))
    messages = {schema.COMM_SEND_NODE: defaultdict(list), schema.COMM_RECV_NODE: defaultdict(list)}
    count = last = 0
    for rank in range(16):
        ends = {}
        for node in nodes_of(folder / f"job.{rank}.et"):
            known = [each for each in node.attr if each.name in FIELDS]
            assert all(each.WhichOneof("value") == FIELDS[each.name] for each in known), node
            value = {each.name: getattr(each, FIELDS[each.name]) for each in known}
            assert node.id not in ends and all(ends[dep] <= node.start_time_micros + 1 for dep in node.data_deps), node
            ends[node.id] = node.start_time_micros + node.duration_micros
            if node.type == schema.COMM_COLL_NODE:
                collectives[value["pg_name"]][rank].append((value["comm_type"], value["comm_size"]))
            elif node.type in messages:
                messages[node.type][value["comm_src"], value["comm_dst"], value["comm_tag"]].append(value["comm_size"])
        count += len(ends)
        last = max(last, *ends.values())
    groups = json.loads((folder / "job.groups.json").read_text())
    assert collectives and groups.keys() == collectives.keys()
    for name, calls in collectives.items():
        assert sorted(calls) == sorted(groups[name]) and all(each == calls[groups[name][0]] for each in calls.values())
    assert messages[schema.COMM_SEND_NODE] == messages[schema.COMM_RECV_NODE]
    assert abs(last - step_us) <= 1, (last, step_us)
    return count


def check_timeline(folder: Path, step_us: float) -> float:
    """HolisticTraceAnalysis sees a step of the predicted length, with compute and communication in it."""
    analysis = TraceAnalysis(trace_files={0: "timeline.json"}, trace_dir=str(folder))
    times = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    assert math.isclose(times["kernel_time(us)"], step_us, rel_tol=0.01), (times, step_us)
    kinds = set(analysis.get_gpu_kernel_breakdown(visualize=False)[1]["kernel_type"])
    assert {"COMPUTATION", "COMMUNICATION"} <= kinds, kinds
    return times["kernel_time(us)"]


def check_summary(folder: Path) -> None:
    """Both read the same compute time and overlap from a profiler's trace."""
    analysis = TraceAnalysis(trace_dir=str(folder))
    times = analysis.get_temporal_breakdown(visualize=False).set_index("rank")
    overlap = analysis.get_comm_comp_overlap(visualize=False).set_index("rank")["comp_comm_overlap_pctg"]
    for rank in hopcast(f"trace {folder}")["recorded_ranks"]:
        hidden = 100 * (1 - (rank["exposed_comm_s"] + rank["exposed_late_s"]) / rank["comm_s"])
        print(f"{folder} rank {rank['rank']}: {hidden:.2f}% hidden; HolisticTraceAnalysis {overlap[rank['rank']]}%")
        assert math.isclose(times["compute_time(us)"][rank["rank"]], 1e6 * rank["compute_s"], rel_tol=0.01)
        assert abs(hidden - overlap[rank["rank"]]) < 1


def main() -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for job in JOBS:
        with tempfile.TemporaryDirectory() as name:
            answer = hopcast(f"simulate {CLUSTER} {job} --chakra {name}/job --timeline {name}/timeline.json")
            step_us = 1e6 * answer["step_time_s"]
            nodes = check_chakra(Path(name), step_us)
            shown_us = check_timeline(Path(name), step_us)
            print(f"{job}: {nodes} Chakra nodes; a timeline of {shown_us:.0f} us for a step of {step_us:.0f}")
    check_summary(Path("examples/ddp").resolve())
    print("The makers' readers agree.")


if __name__ == "__main__":
    main()
