"""A node that answers as a test says, for faults that a real one cannot be made to have at a chosen moment."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2, status_pb2

from withy.v1.cluster_pb2 import Layout, Status


class Scripted(grpc.GenericRpcHandler):
    """`answers` has a function for each call, such as `Kv/Put`. It takes the request's bytes and the context."""

    def __init__(self, answers: dict[str, Callable]):
        self._answers = {
            "Cluster/GetLayout": lambda *_: Layout(cluster_id="scripted", version=1),
            "Cluster/GetStatus": lambda *_: Status(level=2),
            **answers,
        }
        self._server = grpc.server(ThreadPoolExecutor(4), [self], options=[("grpc.http2.max_ping_strikes", 0)])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def service(self, details):
        name = details.method.removeprefix("/withy.v1.")
        if name not in self._answers:
            return None
        streams = name in ("Query/Join", "Query/Sql", "Kv/Watch")
        handler = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        if name == "Query/Session":
            handler = grpc.stream_stream_rpc_method_handler
        return handler(self._answers[name], response_serializer=lambda reply: reply.SerializeToString())


def refuse(context: grpc.ServicerContext, reason: str):
    """Fails the call as a node does."""
    status = status_pb2.Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=reason.lower())
    status.details.add().Pack(error_details_pb2.ErrorInfo(domain="withy", reason=reason))
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
    context.abort(grpc.StatusCode.UNAVAILABLE, status.message)


def break_off(context: grpc.ServicerContext):
    """Fails the call as a broken connection does."""
    context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")
