"""JSON Schemas. A job's comes from the program's table of keys.

Those of clusters and models are found by showing each file's reader what it must refuse. A complaint names what was
expected: the keys, a type, a range or the choices. So the readers stay the one place that says what a file may hold,
and only the nesting and the descriptions are written here.
"""

import copy
import json
import re
from dataclasses import dataclass
from typing import Any

from generator.meanings import MEANINGS
from generator.program import Json, Program

# Near enough to no name that the complaint lists them all.
NONSENSE = "?" * 40

RANGE = r"is outside (\S+) to (\S+);"
NUMBER = r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?"
QUANTITY = NUMBER + r" ?[A-Za-z]*$"
TYPES: dict[str, Json] = {
    "expected a whole number": {"type": ["integer", "string"], "pattern": QUANTITY},
    "expected a number": {"type": ["number", "string"], "pattern": NUMBER + "$"},
    "expected a size": {"type": ["number", "string"], "pattern": QUANTITY},
    "expected numbers": {"type": ["array", "string"]},
    "expected true or false": {"type": "boolean"},
    "expected text": {"type": "string"},
    "expected an object": {"type": "object"},
}


@dataclass
class Sample:
    """A valid file, and the way to one of its objects. Where one key limits another, it allows the widest range."""

    kind: str
    file: Json
    path: tuple[str | int, ...] = ()

    def changed(self, key: str, value: Any) -> Json:
        file = place = copy.deepcopy(self.file)
        for step in self.path:
            place = place[step]  # type: ignore[index]
        place[key] = value
        return file


def complaint(program: Program, sample: Sample, key: str, value: Any) -> str:
    """Why that value is refused, or nothing."""
    inputs = {"cluster": {"gpu": "h100-sxm"}, "model": SMALL_MODEL, "job": {} if sample.kind == "model" else JOB}
    inputs[sample.kind] = sample.changed(key, value)
    message = program.run("simulate", *(f"--{kind}={json.dumps(file)}" for kind, file in inputs.items())).stderr
    found = re.search(rf"[ .]{re.escape(key)}(?:\.0)?: (.*)", message)
    return found[1] if found else ""


def choices(message: str) -> list[str]:
    found = re.search(r"the choices are (.*)", message)
    return found[1].split(", ") if found else []


def bound(text: str | float) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def value_schema(program: Program, samples: list[Sample], key: str) -> Json:
    for sample in samples:
        message = complaint(program, sample, key, [NONSENSE])
        if schema := next((dict(schema) for words, schema in TYPES.items() if message.startswith(words)), None):
            break
    else:
        return {}  # no sample has a use for the key
    if schema["type"] == "string" and (names := choices(complaint(program, sample, key, NONSENSE))):
        return {"enum": names}
    if "pattern" in schema and (limits := re.search(RANGE, complaint(program, sample, key, -1e30))):
        schema |= {"minimum": bound(limits[1]), "maximum": bound(limits[2])}
    return schema


def closed_object(properties: Json, required: list[str]) -> Json:
    in_any_file = {"description": {}, "$schema": {"type": "string"}, "format_version": {"type": "integer"}}
    return {
        "type": "object",
        "properties": properties | in_any_file,
        "required": required,
        "additionalProperties": False,
    }


def object_schema(program: Program, samples: list[Sample], meanings: dict[str, str], nested: Json) -> Json:
    """Its keys are those of any sample, and it needs those that no sample can do without."""
    allowed = [choices(complaint(program, sample, NONSENSE, 0)) for sample in samples]
    if not all(allowed):
        raise ValueError(f"a sample {samples[0].kind} file is no longer valid")
    properties = {}
    required = []
    for key in dict.fromkeys(key for keys in allowed for key in keys):
        readers = [sample for sample, keys in zip(samples, allowed, strict=True) if key in keys]
        meaning = {"description": meanings[key]} if key in meanings else {}
        properties[key] = meaning | (nested.get(key) or value_schema(program, readers, key))
        if readers == samples and all(complaint(program, each, key, None) == "this is required" for each in samples):
            required.append(key)
    return closed_object(properties, required)


JOB = {"seq_len": 16, "global_batch": 8}
SMALL_MODEL = {"layers": 1, "hidden": 64, "ffn_hidden": 64, "heads": 1, "vocab": 64}
DENSE = SMALL_MODEL | {"layers": 4096, "heads": 4096, "head_dim": 1}
SPARSE = DENSE | {"experts": 4096, "top_k": 1, "expert_ffn_hidden": 1, "ffn_hidden": None}
LATENT = DENSE | {"kv_lora_rank": 1, "qk_nope_head_dim": 1, "qk_rope_head_dim": 1, "v_head_dim": 1}
HYBRID = DENSE | {
    "mixers": "sliding compressed compressed-sparse kimi-delta",
    **dict.fromkeys(["sliding_window", "q_lora_rank", "shared_kv_layers", "layer_embedding", "linear_value_dim"], 1),
    **dict.fromkeys(["index_heads", "index_head_dim", "index_top_k"], 1),
    "linear_heads": 1 << 18,
}
GPU = {"generation": "hopper", "sms": 8, "fp16_tflops": 1, "watts": 10, "memory": "8GB", "memory_gb_s": 10}
SHORT = {"gpu": "h100-sxm"}
LONG = {
    "devices": [
        {"name": "gpu", "kind": "gpu", "gpu": "h100-sxm"},
        {"name": "nic", "kind": "nic", "gbps": 100},
        *({"name": kind, "kind": kind} for kind in ("nvswitch", "host-bridge", "socket", "memory")),
    ],
    "links": [
        {"from": "gpu", "to": "host-bridge", "pcie": "gen5 x16"},
        {"from": "gpu", "to": "nvswitch", "nvlinks": 1},
        {"from": "host-bridge", "to": "socket", "gb_s": 1},
        {"from": "nic", "to": "host-bridge", "pcie": "gen5 x16"},
        {"from": "socket", "to": "memory", "gb_s": 1},
    ],
}


def cluster_schema(program: Program) -> Json:
    def part(name: str, places: list[tuple[Any, ...]], nested: Json) -> Json:
        samples = [Sample("cluster", file, tuple(path)) for file, *path in places]
        return object_schema(program, samples, MEANINGS["cluster"] | MEANINGS.get(name, {}), nested)

    def list_of(name: str) -> Json:
        return {"type": "array", "items": {"$ref": f"#/definitions/{name}"}}

    shares = {"type": "object", "additionalProperties": {"type": ["number", "string"], "minimum": 0, "maximum": 1}}
    nested = {
        "gpu": {"anyOf": [{"enum": program.presets["gpu"]}, {"$ref": "#/definitions/gpu"}]},
        "devices": list_of("device"),
        "links": list_of("link"),
        "node_types": list_of("node"),
        "from": {"type": "string"},
        "to": {"type": "string"},
        "slow_gpus": shares,
        "degraded_links": shares,
    }
    mixed = {"node_types": [SHORT, LONG]}
    return part("cluster", [(SHORT,), (LONG,), (mixed,)], nested) | {
        "definitions": {
            "gpu": part("gpu", [({"gpu": GPU}, "gpu"), ({"gpu": {"base": "h100-sxm"}}, "gpu")], nested),
            "node": part("node", [(mixed, "node_types", index) for index in range(2)], nested),
            "device": part("device", [(LONG, "devices", index) for index in range(2)], nested),
            "link": part("link", [(LONG, "links", index) for index in range(3)], nested),
        }
    }


def job_key_schema(key: Json) -> Json:
    if key["choices"]:
        return {"enum": key["choices"]}
    limits = dict(zip(("minimum", "maximum"), map(bound, key.get("range", [])), strict=False))
    if key["value"] == "LIST":
        return TYPES["expected numbers" if limits else "expected text"]
    expected = {"N": "a whole number", "X": "a number", "SIZE": "a size", "BOOL": "true or false", "FILE": "text"}
    return TYPES["expected " + expected[key["value"]]] | limits


def job_schema(program: Program) -> Json:
    helps = {name: flag["help"] for name, flag in program.commands["simulate"]["flags"].items() if flag["help"]}
    properties = {name: {"description": helps[name]} | job_key_schema(key) for name, key in program.job_keys.items()}
    # These two are read ahead of the rest, and are not flags of the same meaning.
    properties |= {
        "model": {"description": helps["model"], "type": "string"},
        "nodes": {"description": "For compare: the nodes to run on, such as 0-3,8-11", "type": ["string", "integer"]},
    }
    # Flags may give what a job file lacks.
    return closed_object(properties, [])


def schemas(program: Program) -> dict[str, Json]:
    models = [Sample("model", file) for file in (DENSE, SPARSE, LATENT, HYBRID)]
    found = {
        "cluster": cluster_schema(program),
        "model": object_schema(program, models, MEANINGS["model"], {}),
        "job": job_schema(program),
    }
    draft = "http://json-schema.org/draft-07/schema#"
    return {kind: {"$schema": draft, "title": f"hopcast {kind} file"} | schema for kind, schema in found.items()}
