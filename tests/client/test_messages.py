import shutil
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from tritonclient.grpc import model_config_pb2, service_pb2

from npumux_client.messages import inference_pb2
from tests.support.files import ROOT

# npumux neither reads nor fills the rest of these.
SUBSETS = {"ModelConfig", "ModelInput", "ModelOutput", "ModelStatistics"}

OURS, TRITON_SERVICE, TRITON_CONFIG = (
    FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    for module in (inference_pb2, service_pb2, model_config_pb2)
)


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=60)


def messages_in(messages, prefix=""):
    for message in messages:
        yield prefix + message.name, message
        yield from messages_in(message.nested_type, f"{prefix}{message.name}.")


def fields_of(message):
    return {
        (field.name, field.number, field.type, field.type_name, field.label, oneof)
        for field in message.field
        for oneof in [field.HasField("oneof_index") and message.oneof_decl[field.oneof_index].name]
    }


def methods_of(file):
    return {
        (file.package, service.name, method.name, method.input_type, method.output_type, *streaming)
        for service in file.service
        for method in service.method
        for streaming in [(method.client_streaming, method.server_streaming)]
    }


def test_every_field_is_as_in_tritonclient():
    theirs = dict(messages_in([*TRITON_SERVICE.message_type, *TRITON_CONFIG.message_type]))
    for name, message in messages_in(OURS.message_type):
        if name in SUBSETS:
            assert fields_of(message) < fields_of(theirs[name]), name
        else:
            assert fields_of(message) == fields_of(theirs[name]), name


def test_every_method_and_enum_is_as_in_tritonclient():
    assert methods_of(OURS)
    assert methods_of(OURS) <= methods_of(TRITON_SERVICE)
    assert inference_pb2.DataType.items() == model_config_pb2.DataType.items()


@pytest.mark.parametrize(
    "modules", ["npumux_client, tritonclient.grpc", "tritonclient.grpc, npumux_client"]
)
def test_tritonclient_can_share_the_process(modules):
    run = python("-c", f"import {modules}")
    assert run.returncode == 0, run.stderr


def test_the_client_imports_nothing_of_the_daemon():
    run = python("-c", "import sys, npumux_client; print(*sys.modules)")
    packages = {module.partition(".")[0] for module in run.stdout.split()}
    assert "npumux_client" in packages
    assert not packages & {"npumux", "anyio", "click", "onnxruntime", "pydantic", "rich", "usb"}


def test_generated_code_is_fresh_and_a_changed_proto_is_noticed(tmp_path):
    pytest.importorskip("grpc_tools")
    for folder in ("protos", "clients/python/npumux_client/messages"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    generate = tmp_path / "protos/generate.py"
    assert python(generate, "--check").stderr == ""

    with (tmp_path / "protos/npumux/v1/pool.proto").open("a") as proto:
        proto.write("message Novelty {}\n")
    stale = python(generate, "--check")
    assert stale.returncode == 1
    assert "pool_pb2.py" in stale.stderr
