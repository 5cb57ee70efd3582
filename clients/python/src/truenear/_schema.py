"""The protocol's messages, in a pool of their own so that they clash with nobody's generated code.

Every repeated number is declared as bytes: its packed form on the wire.
"""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

_pool = descriptor_pool.DescriptorPool()
pb = SimpleNamespace()

_descriptors = files("truenear").joinpath("descriptors.bin").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file:
    _pool.Add(_file)
    for _name, _type in _pool.FindFileByName(_file.name).message_types_by_name.items():
        setattr(pb, _name, message_factory.GetMessageClass(_type))

SERVICE = _pool.FindServiceByName("truenear.v1.Truenear")


def path_of(method: str) -> str:
    return f"/{SERVICE.full_name}/{method}"


def reply_type(method: str) -> Any:
    return getattr(pb, SERVICE.methods_by_name[method].output_type.name)


def _choices(enum: str) -> dict[str, int]:
    values = _pool.FindEnumTypeByName(f"truenear.v1.{enum}").values
    # The words of the enum's own name begin each value's.
    words = sum(letter.isupper() for letter in enum)
    named = {value.name.split("_", words)[-1].lower(): value.number for value in values}
    return {name: number for name, number in named.items() if name != "unspecified"}


def enum_number(enum: str, argument: str, name: str) -> int:
    choices = _choices(enum)
    if name not in choices:
        raise ValueError(f"`{argument}` is {name!r}; expected one of {', '.join(choices)}")
    return choices[name]


def enum_name(enum: str, number: int) -> Any:
    return next((name for name, value in _choices(enum).items() if value == number), "unknown")
