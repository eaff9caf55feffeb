"""MLServer with the same model, and with the ModelConfig call that perf_analyzer needs."""

import grpc
from mlserver import MLModel
from mlserver.cli.main import main
from mlserver.codecs import NumpyCodec
from mlserver.grpc.server import GRPCServer
from mlserver.types import InferenceResponse

EMPTY_CONFIG = b"\x0a\x00"  # a ModelConfigResponse whose config says nothing


class Corner(MLModel):
    async def predict(self, payload):
        x = NumpyCodec.decode_input(payload.inputs[0])
        y = x[tuple(map(slice, self.outputs[0].shape))]
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])


async def model_config(request, context):
    return EMPTY_CONFIG


def with_model_config(create_server):
    def create(self):
        server = create_server(self)
        methods = {"ModelConfig": grpc.unary_unary_rpc_method_handler(model_config)}
        handler = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)
        server.add_generic_rpc_handlers([handler])
        return server

    return create


if __name__ == "__main__":
    GRPCServer._create_server = with_model_config(GRPCServer._create_server)
    main()
