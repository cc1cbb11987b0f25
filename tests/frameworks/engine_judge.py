"""Holds what `hopcast serving --emit` writes to the flags, choices, keys and variables in the engines' own source.

Each script is run by bash as it stands, once for each node, with programs that only record how they were started.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from engine_sources import Refused, Source

LOAD = '{"input_tokens": 1000, "output_tokens": 100, "concurrency": 4}'
# Every program's record is awaited, where the script would end with the first.
RECORDING_SHELL = """
record() { command "$PYTHON" -c 'import json, os, sys; print(json.dumps([sys.argv[1:], list(os.environ)]))' "$@"; }
for name in vllm vllm-router python3; do eval "$name() { record $name \\"\\$@\\" > \\$(mktemp -p records); }"; done
wait() { builtin wait; }
source ./serve.sh
"""


class Engines:
    def __init__(self, root: Path) -> None:
        vllm = root / "vllm"
        self.vllm = Source(
            *sorted(vllm.glob("config/*.py")),
            vllm / "engine/arg_utils.py",
            vllm / "entrypoints/openai/cli_args.py",
            vllm / "model_executor/layers/quantization/__init__.py",
        )
        fields = {}
        for name in ("ModelConfig", "ParallelConfig", "CacheConfig", "SchedulerConfig", "CompilationConfig"):
            fields.update(self.vllm.fields(name))
        serve = self.vllm.parser(fields)
        serve.add_argument("model_tag")
        for name in ("host", "port"):
            serve.add_argument("--" + name, **self.vllm.keywords_for(self.vllm.fields("FrontendArgs")[name]))
        self.parsers = {
            "vllm serve": serve,
            "vllm-router": Source(root / "vllm_router/router_args.py").parser({}),
            "python3 -m sglang.launch_server": Source(root / "sglang/srt/server_args.py").parser({}),
            "python3 -m sglang_router.launch_router": Source(root / "sglang_router/router_args.py").parser({}),
        }
        self.connectors = (vllm / "distributed/kv_transfer/kv_connector/factory.py").read_text()
        self.connector_keys = (vllm / "v1/kv_offload/cpu.py").read_text() + (
            vllm / "distributed/kv_transfer/kv_connector/v1/multi_connector.py"
        ).read_text()
        self.variables = (vllm / "envs.py").read_text() + (root / "sglang/srt/environ.py").read_text()

    def check_field(self, config: str, key: str, value: Any) -> None:
        if key not in self.vllm.fields(config):
            raise Refused(f"{config} has no {key}")
        choices = self.vllm.keywords_for(self.vllm.fields(config)[key]).get("choices")
        if key == "cudagraph_mode":
            members = self.vllm.classes["CUDAGraphMode"].body
            choices = [member.targets[0].id for member in members if hasattr(member, "targets")]
        if choices and value not in choices:
            raise Refused(f"{config}.{key} cannot be {value}")

    def check_connector(self, config: dict[str, Any]) -> None:
        for key, value in config.items():
            self.check_field("KVTransferConfig", key, value)
        if f'"{config["kv_connector"]}"' not in self.connectors:
            raise Refused(f"there is no {config['kv_connector']}")
        extra = config.get("kv_connector_extra_config", {})
        for key in extra:
            if f'"{key}"' not in self.connector_keys:
                raise Refused(f"no connector reads {key}")
        for inner in extra.get("connectors", []):
            self.check_connector(inner)

    def check(self, words: list[str], variables: list[str]) -> None:
        for name in variables:
            if name.startswith(("VLLM_", "SGLANG_")) and f" {name}:" not in self.variables:
                if f" {name} =" not in self.variables:
                    raise Refused(f"nothing reads {name}")
        program = next(name for name in self.parsers if words[: len(name.split())] == name.split())
        words = words[len(program.split()) :]
        # vLLM takes the members of a flag's JSON as --flag.member VALUE.
        for index, word in enumerate(words):
            if word.startswith("--") and "." in word:
                words[index], key = word.split(".")
                self.check_field(words[index].title().replace("-", ""), key, words[index + 1])
        parsed = self.parsers[program].parse_args(words)
        if getattr(parsed, "kv_transfer_config", None):
            self.check_connector(json.loads(parsed.kv_transfer_config))


def started_by(script: str, nodes: int) -> list[list[list[str]]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "serve.sh").write_text(script)
        Path(folder, "records").mkdir()
        variables = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "MODEL": "model", "DRAFT_MODEL": "drafter"}
        variables["NODES"] = " ".join(f"node{node}" for node in range(nodes))
        for node in range(nodes):
            command = ["bash", "-c", RECORDING_SHELL]
            subprocess.run(command, cwd=folder, env={**variables, "NODE_RANK": str(node)}, check=True)
        return [json.loads(record.read_text()) for record in Path(folder, "records").iterdir()]


def judge(program: str, engines: Engines, engine: str, case: dict[str, Any]) -> int:
    """Returns how many commands were accepted."""
    flags = ["--cluster", case["cluster"], "--model", case["model"], "--load", LOAD, "--emit", engine]
    deployment = json.dumps({"engine": engine, **case["deployment"]})
    done = subprocess.run(
        [program, "serving", *flags, "--deployment", deployment], capture_output=True, text=True, check=False
    )
    if not done.stdout.startswith("#!/bin/bash\n"):
        raise Refused(f"no script was written. {done.stderr.strip()}")
    started = started_by(done.stdout, int(case["cluster"].split(":")[1]))
    if not started:
        raise Refused("nothing was started")
    for words, variables in started:
        engines.check(words, variables)
    return len(started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--sources", required=True, type=Path, help="holds vllm, sglang and their routers' packages")
    options = parser.parse_args()
    engines = Engines(options.sources)
    cases = json.loads(Path(__file__).with_name("deployments.json").read_text())
    failures = 0
    for engine in ("vllm", "sglang"):
        chosen = [case for case in cases if engine in case.get("engines", [engine])]
        commands = []
        for case in chosen:
            try:
                commands.append(judge(options.program, engines, engine, case))
            except Refused as refusal:
                failures += 1
                print(f"{engine}, {json.dumps(case)}: {refusal}")
        print(f"{engine}: {len(commands)} of {len(chosen)} launches pass, with {sum(commands)} commands")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
