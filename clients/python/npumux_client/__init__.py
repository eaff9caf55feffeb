"""Client for the npumux daemon, with numpy in and out.

with Client() as client:
    scores = client.infer("digits", images)["scores"]
"""

from npumux_client._async_client import AsyncClient
from npumux_client._client import Client
from npumux_client._errors import (
    Aborted,
    ClientError,
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
)
from npumux_client._inference import Result
from npumux_client._lane import Lane, Slot

__all__ = [
    "Aborted",
    "AsyncClient",
    "Client",
    "ClientError",
    "DeadlineExceeded",
    "InvalidArgument",
    "Lane",
    "NotFound",
    "ResourceExhausted",
    "Result",
    "Slot",
    "Unavailable",
]
