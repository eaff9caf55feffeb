"""Write the message modules of npumux_client from the .proto files.

protoc's own Python modules are of no use here. They register in the default descriptor pool,
where tritonclient claims the same names, and they refuse any protobuf older than their protoc.
So protoc gives only the descriptors and the type stubs.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent
MESSAGES = PROTOS.parent / "clients/python/npumux_client/messages"
BYTES_PER_LINE = 64

# protoc writes bare `Mapping`s, which strict mypy refuses.
STUB_HEADER = '# mypy: disable-error-code="type-arg"\n'


def module_lines(file: FileDescriptorProto) -> Iterator[str]:
    if file.enum_type:
        yield "from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper"
    yield "from google.protobuf.message_factory import GetMessageClass"
    yield ""
    yield "from npumux_client.messages._descriptors import DESCRIPTORS"
    yield ""
    yield "DESCRIPTOR = DESCRIPTORS.AddSerializedFile("
    serialized = file.SerializeToString(deterministic=True)
    for start in range(0, len(serialized), BYTES_PER_LINE):
        yield f"    {serialized[start : start + BYTES_PER_LINE]!r}"
    yield ")"
    yield ""
    for name in (message.name for message in file.message_type):
        yield f'{name} = GetMessageClass(DESCRIPTOR.message_types_by_name["{name}"])'
    for enum in file.enum_type:
        yield f'{enum.name} = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name["{enum.name}"])'
        yield from (f"{value.name} = {value.number}" for value in enum.value)


def generate() -> dict[Path, str]:
    """The text that each generated file must have."""
    sources = sorted(path.relative_to(PROTOS).as_posix() for path in PROTOS.rglob("*.proto"))
    generated = {}
    with TemporaryDirectory() as scratch:
        descriptor_set = Path(scratch, "descriptors")
        options = [f"-I{PROTOS}", f"--pyi_out={scratch}", f"--descriptor_set_out={descriptor_set}"]
        if protoc.main(["protoc", *options, *sources]) != 0:
            sys.exit("protoc failed")
        for file in FileDescriptorSet.FromString(descriptor_set.read_bytes()).file:
            notice = f"# Made from {file.name} by protos/generate.py. Do not edit.\n"
            stub = Path(scratch, file.name.removesuffix(".proto") + "_pb2.pyi")
            generated[MESSAGES / stub.name] = notice + STUB_HEADER + stub.read_text()
            generated[MESSAGES / f"{stub.stem}.py"] = notice + "\n".join(module_lines(file)) + "\n"
    return generated


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the message modules of npumux_client.")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if any is stale")
    check = parser.parse_args().check
    generated = generate()
    stale = [path for path in generated if not path.exists() or path.read_text() != generated[path]]
    if check and stale:
        names = ", ".join(path.name for path in stale)
        sys.exit(f"stale: {names}; run `python protos/generate.py`")
    for path in stale:
        path.write_text(generated[path])


if __name__ == "__main__":
    main()
