"""The NEF reader against the descriptors that the vendor's library prints."""

import json
import struct
import zlib

import flatbuffers
import pytest

from npumux.core.errors import BadArtifact
from npumux.formats import read_artifact
from npumux.formats.layouts import TensorCodec
from npumux.formats.nef import layout_name, read_nef, read_reported
from npumux.formats.views import kneron_view, summary
from tests.support import transcripts
from tests.support.files import DATA, nef_file

REAL = ["kl520_mobilenet", "kl520_ssd_fd_lm_hostlib", "kl520_ssd_fd_lm_plus", "kl720_fdfr"]
SYNTHETIC = sorted(path.stem for path in (DATA / "nef").glob("*.json"))


def read(name):
    return read_artifact(nef_file(f"{name}.nef"))


def with_crc(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def body_of(name):
    return bytearray(nef_file(f"{name}.nef").read_bytes()[:-4])


@pytest.mark.parametrize("name", REAL + SYNTHETIC)
def test_the_descriptor_is_the_vendors_byte_for_byte(name):
    printed = json.dumps(kneron_view(read(name)), indent=4) + "\n"
    assert printed == nef_file(f"{name}.json").read_text()


@pytest.mark.parametrize("name", REAL)
def test_the_padded_outputs_fill_the_buffer_that_the_compiler_set_aside(name):
    artifact = read(name)
    for model in artifact.models:
        sizes = [TensorCodec(artifact.target, spec).size_bytes for spec in model.outputs]
        assert sum(sizes) == model.output_bytes


def test_unnamed_tensors_are_named_by_position():
    (model,) = read("synthetic_kl720_legacy_3in_3out").models
    assert [spec.name for spec in model.inputs] == ["input_0", "input_1", "input_2"]
    assert [spec.name for spec in model.outputs] == ["output_0", "output_1", "output_2"]


def test_an_encrypted_file_is_locked_to_its_dongle():
    assert read("synthetic_kl520_kn_locked").locked_to == 0xC506203C


def test_a_kn_number_without_encryption_locks_nothing():
    artifact = read("kl520_ssd_fd_lm_hostlib")
    assert (artifact.facts["kn_number"], artifact.locked_to) == (0x1234, None)


def test_the_compiler_version_marks_a_file_as_simulated():
    body = body_of("synthetic_kl520_doc_example")
    assert not read_nef(with_crc(body)).artifact.simulated
    assert read_nef(with_crc(body.replace(b"v0.9.0(bf6", b"npumux-sim"))).artifact.simulated


def test_the_blobs_for_a_dongle_are_views_of_the_file():
    data = nef_file("synthetic_kl630.nef").read_bytes()
    nef = read_nef(data)
    assert nef.fw_info.obj is nef.all_models.obj is data
    assert zlib.crc32(nef.all_models) == nef.artifact.checksum


def test_content_is_kept_only_when_asked_for():
    path = nef_file("synthetic_kl730.nef")
    assert read_artifact(path).content is None
    assert read_artifact(path, keep_content=True).content == path.read_bytes()


def test_layout_codes_depend_on_the_chip():
    names = [layout_name(chip, 8) for chip in ("kl520", "kl720", "kl730")]
    assert names == ["16W1C8B", "UNKNOWN", "1W16C8B"]


@pytest.mark.parametrize(
    ("transcript", "name"),
    [
        ("kl520_load_model", "kl520_ssd_fd_lm_plus"),
        ("kl720_load_model", "kl720_fdfr"),
        ("kl630_usb_boot", "synthetic_kl630_stub"),
        ("kl730_usb_boot", "synthetic_kl730_stub"),
    ],
)
def test_a_dongles_report_describes_the_same_models_as_the_file(transcript, name):
    from_file = read(name)
    for event in transcripts.events(transcript):
        if event["op"] == "call":
            api, replies = event["api"], []
        elif event["op"] == "bulk_in":
            replies.append(transcripts.payload(event))
        elif event["op"] == "return" and api == "kp_get_model_info" and len(replies) > 1:
            break
    else:
        pytest.fail("the transcript has no report")
    fw_info = b"" if from_file.target == "kl730" else replies.pop(1)
    reported = read_reported(from_file.target, fw_info, replies[3::2])
    assert (reported.models, reported.checksum) == (from_file.models, from_file.checksum)
    assert reported.path is None
    assert kneron_view(reported)["crc"] == kneron_view(from_file)["crc"]


def test_a_report_that_lacks_a_setup_is_refused():
    nef = read_nef(nef_file("synthetic_kl630.nef").read_bytes())
    with pytest.raises(BadArtifact, match="lies outside"):
        read_reported("kl630", bytes(nef.fw_info), [b"short"])


@pytest.mark.parametrize(
    "name",
    [
        "synthetic_kl520_cpu_node",
        "synthetic_kl720_legacy_3in_3out",
        "synthetic_kl630",
        "synthetic_kl730",
    ],
)
def test_an_absurd_word_anywhere_is_refused_or_harmless(name):
    original = body_of(name)
    causes = set()
    for position in range(0, len(original), 4):
        for word in (0, 0x7FFFFFFF, 0xFFFFFFFF):
            body = original.copy()
            struct.pack_into("<I", body, position, word)
            try:
                artifact = read_nef(with_crc(body)).artifact
            except BadArtifact as error:
                causes.add(str(error))
            else:
                json.dumps([kneron_view(artifact), summary("m", artifact)], allow_nan=False)
    for expected in ("outside its buffer", "past the end", "impossible shape"):
        assert any(expected in cause for cause in causes)


def test_one_wrong_byte_fails_the_crc():
    data = bytearray(nef_file("synthetic_kl630.nef").read_bytes())
    data[500] ^= 1
    with pytest.raises(BadArtifact, match="CRC"):
        read_nef(bytes(data))


class Builder(flatbuffers.Builder):
    def table(self, offsets, integers=None):
        self.StartObject(13)
        for field, offset in offsets.items():
            self.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, integer in (integers or {}).items():
            self.PrependInt32Slot(field, integer, 0)
        return self.EndObject()

    def repeated(self, offset, count):
        self.StartVector(4, count, 4)
        for _ in range(count):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def file_of(self, root):
        self.Finish(root)
        return bytes(self.Output())


def nef_around(kne, target, schema_version):
    build = Builder()
    version = build.table({}, dict(enumerate(schema_version)))
    header = build.table({7: version}, {1: target})
    binaries = build.table({1: build.CreateByteVector(kne)})
    return with_crc(build.file_of(build.table({1: header, 3: binaries})))


@pytest.mark.parametrize("schema_version", [(2, 2, 1), (2, 3, 0), (3, 0, 0)])
def test_a_kl730_file_is_recognised_in_any_later_schema(schema_version):
    kne = bytes(read_nef(nef_file("synthetic_kl730.nef").read_bytes()).all_models)
    assert read_nef(nef_around(kne, 4, schema_version)).artifact.target == "kl730"


@pytest.mark.parametrize(("target", "cause"), [(2, "for kl530; compile"), (1, "lacks fw_info")])
def test_a_file_for_another_chip_or_without_its_model_list_is_refused(target, cause):
    with pytest.raises(BadArtifact, match=cause):
        read_nef(nef_around(b"", target, (0, 0, 0)))


def test_shared_offsets_cannot_make_a_small_file_describe_a_huge_one():
    build = Builder()
    tensor = build.table({0: build.CreateString("x" * 20_000)})
    header = build.table({1: build.repeated(tensor, 5000)})
    models = build.repeated(build.table({0: header}), 5000)
    kne = build.file_of(build.table({1: build.table({}), 2: models}))
    with pytest.raises(BadArtifact, match="more values than any model"):
        read_nef(nef_around(kne, 3, (0, 0, 0)))
