import importlib.metadata
import inspect
import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hopcast
import numpy as np
import pandas as pd
import pytest

SMALL = {"cluster": "dgx-a100:2", "model": "llama-2-7b", "seq_len": "2k", "global_batch": 16}
SMALL_FLAGS = "--cluster dgx-a100:2 --model llama-2-7b --seq-len 2k --global-batch 16"


def test_functions_return_what_the_commands_print(command):
    assert hopcast.plan(**SMALL, top=2, no_fold=False) == command(f"plan {SMALL_FLAGS} --top 2")
    assert hopcast.simulate(**SMALL, pp=2, layer_split=[20, 12], fused_norm=False, tp=None) == command(
        f"simulate {SMALL_FLAGS} --pp 2 --layer-split 20,12 --fused-norm false"
    )
    assert hopcast.transfer(cluster="rtx-4090-x4", from_="gpu0", to="host", size=2**20, duplex=True) == command(
        "transfer --cluster rtx-4090-x4 --from gpu0 --to host --size 1MiB --duplex"
    )
    assert hopcast.tune("moe", cluster="rtx-4090-x4", model="mixtral-8x7b", tokens=64) == command(
        "tune moe --cluster rtx-4090-x4 --model mixtral-8x7b --tokens 64"
    )
    assert hopcast.list("gpus") == command("list gpus")
    assert hopcast.__version__ == importlib.metadata.version("hopcast")


def test_a_flag_that_repeats_takes_one_value_or_a_list(command):
    grid = hopcast.compare(**SMALL, vary={"nic_gbps": np.array([200, 10]), "recompute": ["none", "full"]})
    assert grid == command(f"compare {SMALL_FLAGS} --vary nic_gbps=200,10 --vary recompute=none,full")

    need = {"model": "gpt2", "seq_len": 128, "global_batch": 8, "tokens": "1M", "days": 1, "max_gpus": 8}
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in need.items())
    one = command(f'capacity {flags} --cluster {{"gpu":"h100-sxm"}} --price 2.5')
    assert hopcast.capacity(**need, cluster={"gpu": "h100-sxm"}, price=2.5)["days"] == one["days"]
    both = command(f"capacity {flags} --cluster dgx-h100 --cluster dgx-a100 --price 2.5 --price 1")
    assert hopcast.capacity(**need, cluster=["dgx-h100", "dgx-a100"], price=[2.5, 1]) == both


def test_deployments_and_loads_may_be_dicts_and_go_back_in(command):
    served = {"cluster": "rtx-4090-x4", "model": "llama-3.2-1b"}
    load = {"input_tokens": 500, "output_tokens": 20, "concurrency": 4}
    flags = f"--cluster rtx-4090-x4 --model llama-3.2-1b --load {json.dumps(load, separators=',:')}"
    assert hopcast.serving(**served, load=load, deployment={"tp": 2}) == command(
        f"serving {flags} --set deployment.tp=2"
    )
    best = hopcast.plan(**served, load=load, max_tpot_ms=50)["plans"][0]
    assert hopcast.serving(**served, load=load, deployment=best["deployment"])["tpot_ms"] == best["tpot_ms"]


def test_every_command_has_a_function_and_a_stub():
    commands = re.findall(r"^  (\w+)  ", subprocess.check_output([Path(sys.prefix, "bin/hopcast")], text=True), re.M)
    stubs = Path(hopcast.__file__).with_suffix(".pyi").read_text()
    assert "plan" in commands and commands == re.findall(r"^def (\w+)", stubs, re.M)
    assert all(callable(getattr(hopcast, name)) for name in commands)


def test_presets_paths_and_dicts_agree(tmp_path):
    cluster = {"gpu": "a100-sxm-80gb", "nodes": 2}
    path = tmp_path / "my cluster é.json"
    path.write_text(json.dumps(cluster))
    times = {hopcast.simulate(**SMALL | {"cluster": each})["step_time_s"] for each in ("dgx-a100:2", cluster, path)}
    assert len(times) == 1

    slower = hopcast.simulate(**SMALL | {"cluster": cluster | {"nic_gbps": 10}})["step_time_s"]
    assert slower > times.pop()
    for sets in ({"cluster.nic_gbps": 10}, ["cluster.nic_gbps=10"], "cluster.nic_gbps=10"):
        assert hopcast.simulate(**SMALL, set=sets)["step_time_s"] == slower


def test_a_hugging_face_config_may_be_a_dict():
    config = {"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008}
    config |= {"num_attention_heads": 32, "vocab_size": 32000}
    assert hopcast.simulate(**SMALL | {"model": config})["step_time_s"] == hopcast.simulate(**SMALL)["step_time_s"]


def test_answers_go_back_in(tmp_path):
    answer = hopcast.plan(**SMALL, top=1)
    best = answer["plans"][0]
    assert hopcast.simulate(cluster="dgx-a100:2", model="llama-2-7b", job=best["job"]).items() <= best.items()
    hopcast.validate(answer, script=tmp_path / "script.json", gpus=16)
    assert json.loads((tmp_path / "script.json").read_text())


def test_an_imported_cluster_goes_back_in(root):
    dump = root / "tests/topology/import/files/hwloc.xml"
    cluster = hopcast.topology(dump)["cluster"]
    with pytest.warns(hopcast.InputWarning, match="assumed"):
        from_dump = hopcast.collective(cluster=dump, sizes="1M")
    assert hopcast.collective(cluster=cluster, sizes="1M") == from_dump | {"warnings": []}


def test_pandas_and_numpy_work_both_ways():
    plans = pd.json_normalize(hopcast.plan(**SMALL, top=np.int64(3), allow_lossy=np.False_)["plans"])
    assert plans["step_time_s"].is_monotonic_increasing and plans["job.tp"].dtype == np.int64
    cluster = {"gpu": "h100-sxm", "nodes": np.int64(2), "gpudirect": np.True_}
    points = pd.DataFrame(hopcast.collective(cluster=cluster, sizes=2 ** np.arange(10, 13))["points"])
    assert points["bytes"].tolist() == [1024, 2048, 4096]
    assert hopcast.collective(cluster=cluster, sizes=points["bytes"])["points"] == points.to_dict("records")


def test_a_verdict_of_no_is_an_answer():
    answer = hopcast.plan(cluster="rtx-4090-x4", model="llama-3.1-70b", seq_len=2048, global_batch=4, pp=4)
    assert answer["plans"] == [] and answer["closest"]["short_by_gib"] > 0


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"model": "llama-2-7"}, ValueError, "did you mean 'llama-2-7b'"),
        ({"cluster": {"gpu": "h100-sxm", "node": 2}}, hopcast.InputError, "node: unknown key; did you mean 'nodes'"),
        ({"job": "missing.json"}, hopcast.InputError, "missing.json: cannot be read"),
        ({"tp": -1}, hopcast.InputError, "outside 1 to"),
        ({"tp": float("nan")}, hopcast.InputError, "--tp"),
        ({"schedule": ""}, hopcast.InputError, "--schedule"),
        ({"schedule": "--help"}, hopcast.InputError, "unknown value '--help'"),
        ({"micro_bach": 2}, TypeError, "did you mean 'micro_batch'"),
        ({"tp": object()}, TypeError, "object"),
    ],
)
def test_bad_input_raises(change, error, words):
    with pytest.raises(error, match=words):
        hopcast.simulate(**SMALL | change)


def test_warnings_point_at_the_caller():
    with pytest.warns(hopcast.InputWarning, match="NCCL_UNHEARD_OF") as caught:
        hopcast.collective(cluster="dgx-h100", sizes="1M", set={"cluster.nccl_env.NCCL_UNHEARD_OF": 1})
    assert caught[0].filename == __file__


def test_help_shows_the_flags():
    assert "micro_batch" in inspect.signature(hopcast.simulate).parameters
    assert "micro_batch: Sequences in a micro-batch" in hopcast.simulate.__doc__


def test_threads_get_their_own_answers():
    def step(tp):
        return hopcast.plan(**SMALL, tp=tp, top=1)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(step, (1, 2, 4, 8))) == [step(tp) for tp in (1, 2, 4, 8)]


@pytest.mark.parametrize(
    ("function", "flags"),
    [
        (hopcast.simulate, {"cluster": "dgx-h100:4", "global_batch": 1024, "tp": 8, "exact": True}),
        (hopcast.plan, {"cluster": "dgx-h100:128", "global_batch": 4096, "top": 10_000}),
    ],
)
def test_ctrl_c_stops_a_long_call(function, flags):
    """Each call would take many seconds. The timer can only send the signal if the call has released the GIL."""
    # A job that a shell starts in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        function(**{"model": "llama-3.1-70b", "seq_len": 8192, "global_batch": 16} | flags)
    assert caught.traceback[-1].name == "call"
    assert hopcast.simulate(**SMALL)["step_time_s"] > 0


def test_the_stubs_catch_mistakes(tmp_path):
    (tmp_path / "use.py").write_text("""import hopcast
hopcast.plan(cluster={"gpu": "t4"}, model="llama-2-7b", seq_len="8k", schedule="1f1b", top=3)["plans"]
hopcast.transfer(cluster="dgx-h100", from_="host", to="gpu0", size=1e6, set={"cluster.p2p": False})
hopcast.plan(micro_bach=2)
hopcast.plan(schedule="2f2b")
hopcast.collective(channels=[1])
hopcast.capacity(cluster=["dgx-h100", {"gpu": "t4"}], price=2.5, tokens=1e12)
""")
    report = subprocess.run([sys.executable, "-m", "mypy", "use.py"], cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"use.py:(\d+): error", report.stdout) == ["4", "5", "6"]


def test_the_manuals_examples_run(root, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(root / "examples")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (root / "docs/python.md").read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_capturing_without_pytorch_says_what_to_install(root, tmp_path):
    script = root / "examples/capture/llama.py"
    command = [sys.executable, "-m", "hopcast.capture", "--ranks", "8", "--output", tmp_path, script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "pip install '.[capture]'" in result.stderr
