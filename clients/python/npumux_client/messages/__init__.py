"""The protobuf messages that client and daemon exchange, and the pool that describes them."""

from npumux_client.messages import inference_pb2, pool_pb2
from npumux_client.messages._descriptors import DESCRIPTORS

__all__ = ["DESCRIPTORS", "inference_pb2", "pool_pb2"]
