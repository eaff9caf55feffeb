"""From the config to the back ends."""

from npumux.config import Config, KneronEngine, OnnxRuntimeEngines
from npumux.core.address import Address
from npumux.core.artifact import Artifact
from npumux.core.engine import Backend
from npumux.engines.kneron import KneronBackend
from npumux.engines.onnxruntime import Instance, OnnxRuntimeBackend, place_of


class Backends:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.pinned_ids: dict[str, int] = {}  # by a device's serial or place
        instances: list[Instance] = []
        for table in config.engines:
            if isinstance(table, OnnxRuntimeEngines):
                options = {key: str(value) for key, value in table.provider_options.items()}
                for offset in range(table.count):
                    instances.append(Instance(table.provider, options, table.threads))
                    if table.engine_id:
                        self.pinned_ids[place_of(len(instances))] = table.engine_id + offset
            elif table.engine_id:
                key = f"{int(table.serial, 16):08X}" if table.serial else str(table.port_path)
                self.pinned_ids[key] = table.engine_id
        self._onnxruntime = OnnxRuntimeBackend(instances)
        # A daemon that is set up for other engines leaves the dongles to whoever needs them.
        self._wants_dongles = not config.engines or any(
            isinstance(table, KneronEngine) for table in config.engines
        )

    def prepare_for(self, artifact: Artifact) -> None:
        """Provide the kind of engine that the artifact needs, where the user has chosen none."""
        if artifact.format == "onnx":
            self._onnxruntime.ensure_instance()
        elif artifact.format == "nef":
            self._wants_dongles = True

    def create(self, simulator: Address | None) -> list[Backend]:
        """Dongles come first, so that they get the lowest engine ids."""
        kneron = self._config.kneron
        servers = [*([simulator] if simulator else []), *map(Address.parse, kneron.usbip)]
        host_usb = kneron.host_usb
        if host_usb is None:
            host_usb = (self._wants_dongles or kneron.flash) and not servers
        dongles = KneronBackend(
            host_usb=host_usb, usbip=servers, firmware=kneron.firmware, serve_flash=kneron.flash
        )
        return [dongles, self._onnxruntime]
