"""Writes a step as a Chakra execution trace. docs/capture.md lists the attributes that it adds to Chakra's own."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from google.protobuf import descriptor_pb2, message_factory, proto

from .graph import Arguments, Graph, Kind, Operation, Step

FORMAT_VERSION = 1

# The fields that are used of schema/protobuf/et_def.proto in mlcommons/chakra 1.0.0: each one's number and type.
SCHEMA = {
    "Int64List": {"values": (1, "int64[]")},
    "Attribute": {
        "name": (1, "string"),
        "int32_val": (7, "int32"),
        "int64_val": (9, "int64"),
        "int64_list": (10, "Int64List"),
        "uint64_val": (13, "uint64"),
        "bool_val": (27, "bool"),
        "string_val": (29, "string"),
    },
    "Metadata": {"version": (1, "string"), "attr": (2, "Attribute[]")},
    "Arguments": {"values": (1, "string"), "shapes": (2, "string"), "types": (3, "string")},
    "Node": {
        "id": (1, "uint64"),
        "name": (2, "string"),
        "type": (3, "int32"),
        "data_deps": (5, "uint64[]"),
        "inputs": (8, "Arguments"),
        "outputs": (9, "Arguments"),
        "attr": (10, "Attribute[]"),
    },
}
# Chakra's feeder reads each attribute from one field alone.
FIELDS = {"comm_src": "int32_val", "comm_dst": "int32_val", "tensor_size": "uint64_val"}


def message_classes() -> dict[str, Any]:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="hopcast_chakra.proto", syntax="proto2")
    for message, fields in SCHEMA.items():
        described = file.message_type.add(name=message)
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            label = Field.LABEL_OPTIONAL if kind == declared else Field.LABEL_REPEATED
            if kind in SCHEMA:
                described.field.add(name=name, number=number, label=label, type=Field.TYPE_MESSAGE, type_name=kind)
            else:
                described.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
                described.field[-1].options.packed = kind != declared
    return dict(message_factory.GetMessages([file]))


def attributes(values: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    by_type = {bool: "bool_val", int: "int64_val", str: "string_val", list: "int64_list"}
    return [
        {"name": name, FIELDS.get(name, by_type[type(value)]): {"values": value} if isinstance(value, list) else value}
        for name, value in values
    ]


def write_chakra(path: Path, graph: Graph, step: Step, ranks: int) -> None:
    classes = message_classes()
    assumptions = [f"{sentence} ({place})" if place else sentence for sentence, place in graph.assumptions.items()]
    about = [
        ("world_size", ranks),
        ("format_version", FORMAT_VERSION),
        ("captured_with", f"PyTorch {torch.__version__}"),
        ("most_memory", graph.peak),
        ("nodes", 1 + len(step.nodes)),
        *(("assumption", sentence) for sentence in assumptions),
    ]
    used = {dict(operation.attributes).get("pg_name") for operation in {node.operation for node in step.nodes}}
    groups = [
        {"pg_name": name, "pg_desc": description, "ranks": members, "group_size": len(members)}
        for name, (description, members) in graph.groups.items()
        if name in used
    ]
    held = [number for buffer in step.held.items() for number in buffer]
    templates: dict[Operation, Any] = {}
    streams: dict[int | None, int] = {0: 0}
    before_first = step.nodes[0].id - 1 if step.nodes else 0

    with path.open("wb") as file:
        proto.serialize_length_prefixed(classes["Metadata"](version="1.0.0", attr=attributes(about)), file)
        opening = classes["Node"](
            id=0,
            name="## process_group:init ##",
            type=Kind.METADATA,
            inputs=asdict(Arguments(json.dumps(groups))),
            attr=attributes([("memory", held)]),
        )
        proto.serialize_length_prefixed(opening, file)
        for node in step.nodes:
            operation = node.operation
            if operation not in templates:
                templates[operation] = classes["Node"](
                    name=operation.name,
                    type=operation.kind,
                    inputs=asdict(operation.inputs),
                    outputs=asdict(operation.outputs),
                    attr=attributes({"is_cpu_op": False, **dict(operation.attributes)}.items()),
                )
            own: list[tuple[str, Any]] = [("memory", node.memory)] if node.memory else []
            if node.python_calls > 0:
                own.append(("python_calls", node.python_calls))
            if node.stream is not None:
                own.append(("stream", streams.setdefault(node.stream, len(streams))))
            after = [earlier - before_first for earlier in node.after if earlier > before_first]
            message = classes["Node"](id=node.id - before_first, data_deps=after, attr=attributes(own))
            message.MergeFrom(templates[operation])
            proto.serialize_length_prefixed(message, file)
