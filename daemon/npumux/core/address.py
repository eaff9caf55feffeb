"""HOST:PORT as users type it."""

from typing import NamedTuple, Self
from urllib.parse import urlsplit

from npumux.core.errors import BadSetup


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            parts = urlsplit(f"//{text.strip()}")
            if parts.hostname and parts.port is not None and parts.netloc == text.strip():
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        raise BadSetup(f"{text!r} is not an address; write HOST:PORT, such as 127.0.0.1:8001")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
