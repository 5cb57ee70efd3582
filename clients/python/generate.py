#!/usr/bin/env python3
"""Compile proto/ to the descriptors that the package loads.

    generate.py           regenerate src/truenear/descriptors.bin
    generate.py --check   fail if it is stale

Descriptors, unlike generated code, load on any recent release of protobuf.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parent
TARGET = FOLDER / "src" / "truenear" / "descriptors.bin"
UNPACKED = (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE)


def expose_packed_arrays(message: Any) -> None:
    """Declares repeated numbers as bytes, which is the same on the wire and lets NumPy read them whole."""
    for field in message.field:
        field.ClearField("json_name")
        if field.label == Field.LABEL_REPEATED and field.type not in UNPACKED:
            field.label, field.type = Field.LABEL_OPTIONAL, Field.TYPE_BYTES
            field.ClearField("type_name")
    for nested in message.nested_type:
        expose_packed_arrays(nested)


def generate() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "descriptors"
        options = [f"-I{FOLDER.parents[1] / 'proto'}", f"-I{FOLDER}", "--include_imports", f"-o{out}"]
        if protoc.main(["protoc", *options, "truenear/v1/truenear.proto", "status.proto"]) != 0:
            sys.exit(1)
        descriptors = FileDescriptorSet.FromString(out.read_bytes())
    for file in descriptors.file:
        for message in file.message_type:
            expose_packed_arrays(message)
    return bytes(descriptors.SerializeToString(deterministic=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        TARGET.write_bytes(generate())
    elif TARGET.read_bytes() != generate():
        sys.exit(f"{TARGET.name} is stale; run clients/python/generate.py")


if __name__ == "__main__":
    main()
