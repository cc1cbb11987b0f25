"""JSON Schemas, from the program's tables of keys. Only the nesting is written here."""

from generator.program import Json, Program

NUMBER = r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?"
QUANTITY = NUMBER + r" ?[A-Za-z]*$"
TYPES: dict[str, Json] = {
    "count": {"type": ["integer", "string"], "pattern": QUANTITY},
    "number": {"type": ["number", "string"], "pattern": NUMBER + "$"},
    "size": {"type": ["number", "string"], "pattern": QUANTITY},
    "flag": {"type": "boolean"},
    "text": {"type": "string"},
    "nested": {"type": "object"},
}
LIST_OR_TEXT = {"type": ["array", "string"]}


def value_schema(key: Json, key_type: str) -> Json:
    if key["choices"]:
        return {"enum": key["choices"]}
    bounds = [int(bound) if float(bound).is_integer() else bound for bound in key.get("range", [])]
    return TYPES[key_type] | dict(zip(("minimum", "maximum"), bounds, strict=False))


def closed_object(properties: Json, required: list[str]) -> Json:
    in_any_file = {"description": {}, "$schema": {"type": "string"}, "format_version": {"type": "integer"}}
    return {
        "type": "object",
        "properties": properties | in_any_file,
        "required": required,
        "additionalProperties": False,
    }


def object_schema(keys: Json, nested: Json, required: list[str]) -> Json:
    properties = {
        name: {"description": key["help"]} | (nested.get(name) or value_schema(key, key["type"]))
        for name, key in keys.items()
    }
    return closed_object(properties, required)


def cluster_schema(program: Program) -> Json:
    def list_of(name: str) -> Json:
        return {"type": "array", "items": {"$ref": f"#/definitions/{name}"}}

    shares = {"type": "object", "additionalProperties": {"type": ["number", "string"], "minimum": 0, "maximum": 1}}
    nested = {
        "gpu": {"anyOf": [{"enum": program.presets["gpu"]}, {"$ref": "#/definitions/gpu"}]},
        "base": {"enum": program.presets["gpu"]},
        "devices": list_of("device"),
        "links": list_of("link"),
        "node_types": list_of("node"),
        "slow_gpus": shares,
        "degraded_links": shares,
    }
    keys = program.file_keys
    return object_schema(keys["cluster"] | keys["node"], nested, []) | {
        "definitions": {
            "gpu": object_schema(keys["gpu"], nested, []),
            "node": object_schema({"name": keys["cluster"]["name"]} | keys["node"], nested, []),
            "device": object_schema(keys["device"], nested, ["name", "kind"]),
            "link": object_schema(keys["link"], nested, ["from", "to"]),
        }
    }


def model_schema(program: Program) -> Json:
    patterns = {"mixers": LIST_OR_TEXT, "feed_forwards": LIST_OR_TEXT}
    return object_schema(program.file_keys["model"], patterns, ["layers", "hidden", "vocab"])


def job_key_schema(key: Json) -> Json:
    if key["value"] == "LIST":
        return LIST_OR_TEXT if "range" in key else TYPES["text"]
    if key["value"] == "NAMES":
        return {"type": ["array", "string"], "items": value_schema(key, "text")}
    types = {"N": "count", "X": "number", "SIZE": "size", "BOOL": "flag", "FILE": "text", "NAME": "text"}
    return value_schema(key, types[key["value"]])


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


def deployment_schema(program: Program) -> Json:
    keys = program.file_keys
    pools = {role: {"$ref": "#/definitions/pool"} for role in ("prefill", "decode")}
    whole = object_schema(keys["deployment"] | keys["pool"], pools, [])
    return whole | {"definitions": {"pool": object_schema(keys["pool"], {}, [])}}


def offers_schema(program: Program) -> Json:
    offer = object_schema(program.file_keys["offer"], {"cluster": {"type": ["string", "object"]}}, ["name", "cluster"])
    return closed_object({"offers": {"type": "array", "items": offer}}, ["offers"])


def schemas(program: Program) -> dict[str, Json]:
    found = {
        "cluster": cluster_schema(program),
        "model": model_schema(program),
        "job": job_schema(program),
        "deployment": deployment_schema(program),
        "load": object_schema(program.file_keys["load"], {}, []),
        "offers": offers_schema(program),
    }
    draft = "http://json-schema.org/draft-07/schema#"
    return {kind: {"$schema": draft, "title": f"hopcast {kind} file"} | schema for kind, schema in found.items()}
