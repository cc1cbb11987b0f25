import json
import re

import hopcast
import jsonschema
import pytest

SMALL = {"cluster": "dgx-a100", "model": "llama-3.2-1b", "job": {"seq_len": 128, "global_batch": 8}}


@pytest.fixture
def validator(share):
    def load(kind):
        schema = json.loads((share / f"hopcast/schemas/{kind}.json").read_text())
        jsonschema.Draft7Validator.check_schema(schema)
        return jsonschema.Draft7Validator(schema)

    return load


HYBRID = {"layers": 4, "hidden": 64, "ffn_hidden": 64, "vocab": 64, "mixers": "mamba2*3 none", "linear_heads": 1}


def presets(path):
    return list(json.loads(re.sub(r"(?m)^\s*//.*", "", path.read_text())).values())


@pytest.mark.parametrize("kind", ["cluster", "model", "job", "deployment", "load", "offers"])
def test_the_examples_in_the_manual_are_valid(validator, root, kind):
    section = (root / "docs/files.md").read_text().split(f"\n## {kind.title()}\n")[1].split("\n## ")[0]
    examples = re.findall(r"```json\n(.*?)```", section, re.DOTALL)
    assert examples
    for text in examples:
        validator(kind).validate(json.loads(text))


def test_our_own_files_are_valid(validator, root):
    cases = [json.loads(line) for path in (root / "validate/reference").glob("*.jsonl") for line in path.open()]
    plans = hopcast.plan(cluster="dgx-h100", model="mixtral-8x7b", seq_len=512, global_batch=16, lora_rank=8)["plans"]
    files = {
        "cluster": presets(root / "topology/data/clusters.json")
        + [hopcast.topology(root / "tests/topology/import/files/hwloc.xml")["cluster"]],
        "model": presets(root / "traces/data/models.json") + [HYBRID | {"linear_value_dim": 64}],
        "job": [plan["job"] for plan in plans] + [json.loads((root / "examples/qlora.json").read_text())],
        "deployment": [json.loads((root / "examples/serving/tp4.json").read_text())],
        "load": [json.loads((root / "examples/serving/chat.json").read_text())],
    }
    for kind, own in files.items():
        measured = [case[kind] for case in cases if isinstance(case.get(kind), dict)]
        assert own and measured
        check = validator(kind).validate
        for file in own + measured:
            check(file)


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("cluster", {"gpu": "h100"}),
        ("cluster", {"gpu": "h100-sxm", "node": 2}),
        ("cluster", {"gpu": "h100-sxm", "nodes": 0}),
        ("cluster", {"gpu": "h100-sxm", "network": "ethernet"}),
        ("cluster", {"gpu": {"base": "h100-sxm", "watts": "many"}}),
        ("cluster", {"node_types": [{"gpu": "t4", "sharp": True}]}),
        ("cluster", {"devices": [{"name": "a", "kind": "cpu"}], "links": []}),
        ("model", {"layers": 2, "ffn_hidden": 64, "heads": 1, "vocab": 64}),
        ("model", {"layers": 2.5, "hidden": 64, "ffn_hidden": 64, "heads": 1, "vocab": 64}),
        ("job", SMALL["job"] | {"zero": 4}),
        ("job", SMALL["job"] | {"schedule": "2f2b"}),
        ("job", SMALL["job"] | {"fused_norm": "maybe"}),
    ],
)
def test_the_schema_and_the_program_both_refuse(validator, kind, file):
    assert not validator(kind).is_valid(file)
    with pytest.raises(hopcast.InputError):
        hopcast.simulate(**SMALL | {kind: file})
