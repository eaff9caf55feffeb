"""The config file, checked as it is read. Flags are laid over it by `npumux serve`."""

import difflib
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from npumux.core.address import Address
from npumux.core.errors import BadSetup
from npumux.core.job import DEFAULT_PRIORITY
from npumux.core.pictures import Head, Resize, Thresholds

MB = 1 << 20
MAX_CONFIG_BYTES = MB
MAX_DETECTIONS = 1000
UNIX = "unix:"
OFF = "off"


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path} names a user who has no home; write the path in full") from None


def _address(text: str) -> str:
    try:
        return str(Address.parse(text))
    except BadSetup as error:
        raise ValueError(str(error)) from None


def _listener(text: str) -> str:
    return text if text.startswith(UNIX) and text != UNIX else _address(text)


FilePath = Annotated[Path, AfterValidator(_beside_config)]
Count = Annotated[int, Field(strict=True, ge=1, lt=1 << 32)]
Positive = Annotated[float, Field(strict=True, gt=0, le=1e6)]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
Side = Annotated[Count, Field(le=8192)]
PerChannel = Annotated[
    tuple[Annotated[float, Field(strict=True, ge=-1e6, le=1e6)], ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                keys = f"the keys here are {', '.join(cls.model_fields)}"
                hint = f"did you mean {close[0]!r}?" if close else keys
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values


class Limits(_Table):
    message_mb: Annotated[Count, Field(lt=2048)] = 64
    queue_mb: Count = 256
    queue_requests: Count = 256
    batch: Annotated[Count, Field(le=65536)] = 1024
    timeout_s: Positive = 300.0
    lanes: Count = 128
    lane_mb: Count = 2048
    regions: Count = 256
    megapixels: Positive = 64.0


class ImageSettings(_Table):
    size: tuple[Side, Side] | None = None
    layout: Literal["NCHW", "NHWC"] | None = None
    channels: Literal["rgb", "bgr", "gray"] | None = None
    resize: Resize | None = None
    crop_fraction: Annotated[Fraction, Field(ge=0.1)] = 1.0
    pad_value: Annotated[int, Field(strict=True, ge=0, le=255)] = 0
    filter: Literal["nearest", "bilinear", "bicubic"] | None = None
    normalize: Literal["none", "unit", "kneron", "tensorflow", "imagenet"] | None = None
    mean: PerChannel = ()
    std: PerChannel = ()
    on_dongle: StrictBool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.normalize and (self.mean or self.std):
            raise ValueError("give normalize, or mean and std")
        if any(std < 1 for std in self.std) or any(0 < mean < 1 for mean in self.mean):
            raise ValueError("mean and std count in pixels from 0 to 255; multiply these by 255")
        if self.crop_fraction < 1 and self.resize is not Resize.CROP:
            raise ValueError('crop_fraction needs resize = "crop"')
        return self


class DetectSettings(_Table):
    head: Head
    anchors: tuple[tuple[Positive, ...], ...] | None = None
    sigmoid: StrictBool | None = None
    score_threshold: Fraction = Thresholds().score
    iou_threshold: Fraction = Thresholds().iou
    max_detections: Annotated[Count, Field(le=MAX_DETECTIONS)] = Thresholds().most

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.anchors and self.head not in (Head.V3, Head.V5):
            raise ValueError(f"a {self.head} has no anchors; leave them out")
        if any(not sizes or len(sizes) % 2 for sizes in self.anchors or ()):
            raise ValueError("each list of anchors needs a width and a height for each anchor")
        return self


class ModelSettings(_Table):
    name: Annotated[str, Field(min_length=1)]
    artifacts: tuple[FilePath, ...] = ()
    fallback: FilePath | None = None
    overflow: FilePath | None = None
    min_replicas: Annotated[int, Field(strict=True, ge=0)] = 0
    max_replicas: Count | None = None
    engine_ids: tuple[Count, ...] = ()
    usb_port_ids: tuple[Count, ...] = ()
    split_batches: StrictBool | None = None
    dynamic_batching: StrictBool | None = None
    labels: FilePath | None = None
    softmax: StrictBool = False
    image: ImageSettings | None = None
    detect: DetectSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fallback and self.overflow:
            raise ValueError("give fallback or overflow; an overflow also serves as a fallback")
        if self.max_replicas is not None and self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas must not be above max_replicas")
        return self


class OnnxRuntimeEngines(_Table):
    kind: Literal["onnxruntime"]
    count: Annotated[Count, Field(le=64)] = 1
    provider: str = "CPUExecutionProvider"
    provider_options: Mapping[str, str | int | float | bool] = {}
    threads: Annotated[Count, Field(le=1024)] | None = None
    engine_id: Count | None = None  # of the first; the others count up from it


class KneronEngine(_Table):
    """Dongles are found by themselves. A table only fixes the engine_id of one."""

    kind: Literal["kneron"]
    engine_id: Count | None = None
    serial: Annotated[str, Field(pattern="^(0[xX])?[0-9a-fA-F]{1,8}$")] | None = None
    port_path: Annotated[str, Field(pattern=r"^\d+-\d+(\.\d+)*$")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.serial) + bool(self.port_path) != bool(self.engine_id):
            raise ValueError("to fix an engine_id, give it with either serial or port_path")
        return self


class Kneron(_Table):
    firmware: FilePath | None = None
    simulate: str | None = None
    usbip: tuple[Annotated[str, AfterValidator(_address)], ...] = ()
    host_usb: StrictBool | None = None
    flash: StrictBool = False


class ClientSettings(_Table):
    weight: Annotated[Positive, Field(ge=1e-3)] = 1.0
    priority: Count = DEFAULT_PRIORITY


class Config(_Table):
    listen: Annotated[str, AfterValidator(_listener)] = "127.0.0.1:8001"
    metrics: Annotated[str, AfterValidator(lambda t: t if t == OFF else _address(t))] = (
        "127.0.0.1:8002"
    )
    lane: Annotated[Literal["off"] | FilePath | None, Field(union_mode="left_to_right")] = None
    shared_memory: StrictBool | None = None
    paths: tuple[FilePath, ...] = ()
    models: tuple[ModelSettings, ...] = ()
    engines: tuple[
        Annotated[OnnxRuntimeEngines | KneronEngine, Field(discriminator="kind")], ...
    ] = ()
    kneron: Kneron = Kneron()
    limits: Limits = Limits()
    clients: Mapping[str, ClientSettings] = {}

    @property
    def allows_shared_memory(self) -> bool:
        """It lets a caller name files on this host, so by default only local callers get it."""
        if self.shared_memory is not None:
            return self.shared_memory
        return self.listen.startswith(UNIX) or Address.parse(self.listen).is_loopback

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = Counter(model.name for model in self.models)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two [[models]] tables are named {twice[0]!r}; merge them")
        numbers = Counter(
            engine.engine_id + offset
            for engine in self.engines
            if engine.engine_id
            for offset in range(getattr(engine, "count", 1))
        )
        if shared := [number for number, count in numbers.items() if count > 1]:
            raise ValueError(f"two engines have engine_id {shared[0]}; give each its own")
        return self


def read_config(path: Path) -> Config:
    """Paths in the file count from its own folder."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise BadSetup(f"{path} is over 1 MB; give --config a TOML file")
        values = tomllib.loads(text)
    except OSError as error:
        raise BadSetup(f"cannot read {path}: {error.strerror}; check --config") from None
    except UnicodeDecodeError:
        raise BadSetup(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadSetup(f"{path} is not valid TOML: {error}") from None
    return check_config(values, str(path), path.absolute().parent)


def check_config(values: Mapping[str, Any], origin: str, folder: Path = Path()) -> Config:
    try:
        return Config.model_validate(values, context=folder)
    except ValidationError as error:
        raise BadSetup(f"{origin}: " + "; ".join(map(_describe, error.errors()))) from None


def _describe(problem: Mapping[str, Any]) -> str:
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    where = "".join(steps).lstrip(".")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "tuple_type":
        message = "should be a list, in [brackets] or as [[tables]]"
    elif problem["type"] == "union_tag_not_found":
        message = 'needs a kind, such as kind = "onnxruntime"'
    elif problem["type"] == "union_tag_invalid":
        context = problem["ctx"]
        message = f"there is no engine kind {context['tag']!r}; give {context['expected_tags']}"
    if problem["type"] != "value_error" and not isinstance(problem["input"], dict):
        message += f" (got {problem['input']!r})"
    return f"{where}: {message}" if where else message
