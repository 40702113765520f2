"""How a connection to a node is set up, and what its failures mean."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar, cast

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from withy import _errors as errors

Reply = TypeVar("Reply", bound=Message)
Headers = tuple[tuple[str, str], ...]

OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is the time allowed for connecting.
    ("grpc.min_reconnect_backoff_ms", 2_000),
    # While calls wait the node is pinged, so that a frozen one fails them.
    ("grpc.keepalive_time_ms", 1_000),
    ("grpc.keepalive_timeout_ms", 2_000),
    ("grpc.http2.ping_timeout_ms", 2_000),
    ("grpc.http2.max_pings_without_data", 0),
)

# grpcio tells only in words that a call never left. Should they change, a sure failure is reported as unknown.
_NEVER_SENT = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")
# The same goes for TLS. Should these change, the client goes on trying until its timeout.
_NO_TLS = ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER", "Hostname Verification Check failed")


@dataclass(frozen=True)
class Method(Generic[Reply]):
    """A call of the API, such as `Kv/Get`."""

    name: str
    reply: type[Reply]

    @property
    def path(self) -> str:
        return f"/withy.v1.{self.name}"


def closed_under_call() -> grpc.RpcError:
    """The failure of a call that this side has ended, by closing the client or the stream."""
    nothing = grpc.aio.Metadata()
    return grpc.aio.AioRpcError(grpc.StatusCode.CANCELLED, nothing, nothing, "the call was closed")


def error_of(address: str, failure: grpc.RpcError, *, writes: bool) -> errors.Error:
    """What the node said, or else what the transport's failure means for the call."""
    code, message = failure.code(), failure.details() or failure.code().name
    info = _info_of(failure)
    if info is not None and info.reason:
        return errors.error_for(info.reason, message, info.metadata)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return errors.Unimplemented(f"{address} does not have this call: {message}")
    never_sent = code == grpc.StatusCode.UNAVAILABLE and message.startswith(_NEVER_SENT)
    kind = errors.OutcomeUnknown if writes and not never_sent else errors.Unreachable
    return kind(f"{address}: {message}")


def distrust(error: errors.Error) -> errors.Error | None:
    """The refusal that `error` is, or stands for if TLS could not be agreed on. Waiting does not mend either."""
    if isinstance(error, errors.NotAllowed):
        return error
    if isinstance(error, errors.Unreachable) and any(words in str(error) for words in _NO_TLS):
        return errors.Unauthenticated(f"TLS failed; the node's certificate must be from this CA and name it: {error}")
    return None


def trusting(ca_cert: str | os.PathLike[str]) -> grpc.ChannelCredentials:
    try:
        pem = Path(ca_cert).read_bytes()
    except OSError as cause:
        raise errors.InvalidArgument(f"cannot read the CA's certificate: {cause}") from cause
    if b"-----BEGIN CERTIFICATE-----" not in pem:
        raise errors.InvalidArgument(f"{ca_cert} is no certificate in PEM; give the cluster's ca.crt")
    return grpc.ssl_channel_credentials(pem)


def bearer(token: str) -> Headers:
    # grpcio would quote a malformed header in its error.
    if not re.fullmatch(r"[!-~]*", token := token.strip()):
        raise errors.InvalidArgument("the token holds a character that no token has")
    return (("authorization", f"Bearer {token}"),) if token else ()


def _info_of(failure: grpc.RpcError) -> error_details_pb2.ErrorInfo | None:
    # Those of `grpc.aio` look like a mapping, but only iterating gives their pairs.
    trailers = dict(iter(cast("Iterable[tuple[str, bytes]]", failure.trailing_metadata() or ())))
    info = error_details_pb2.ErrorInfo()
    try:
        for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(info) and info.domain == "withy":
                return info
    except DecodeError:
        return None
    return None


def parse_address(endpoint: str) -> str:
    found = re.fullmatch(r"(?:http://)?((?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5}))", endpoint.strip(), re.ASCII)
    if not found or int(found[2]) > 65_535:
        raise errors.InvalidArgument(f"{endpoint!r} is not an address such as 127.0.0.1:7440")
    return found[1]
