"""Any number of writes, cut into requests that are sent one after another."""

from __future__ import annotations

from collections.abc import AsyncIterator

import grpc

from withy._channel import Method
from withy._durations import ttl_message
from withy._errors import BatchFailed, DiskFull, Error, Internal, InvalidArgument, OutcomeUnknown, error_from
from withy._values import encode
from withy._writes import (
    Delete,
    Put,
    Update,
    Write,
    condition_message,
    delete_message,
    put_message,
    sets_expiry,
    update_message,
)
from withy.aio import _levels, _runtime
from withy.aio._node import Node
from withy.aio._retry import PASSING, SETTLED, Caller, new_request_id, serialise, unknown
from withy.v1 import kv_pb2, value_pb2

_BATCH_WRITE = Method("Kv/BatchWrite", kv_pb2.BatchWriteResponse)
# The size of a request, unless one write is larger.
_PART_BYTES = 2 << 20
_PART_WRITES = 10_000


async def write_all(caller: Caller, table: str, writes: _runtime.Items[Write]) -> list[int]:
    results: list[int | Error] = []
    part: dict[int, kv_pb2.Write] = {}
    part_bytes = 0
    names: list[str] = []

    async def flush() -> None:
        request = kv_pb2.BatchWriteRequest(
            table=table, writes=part.values(), column_names=names, request_id=new_request_id()
        )
        for place, result in zip(part, await send(caller, request), strict=True):
            results[place] = result
        part.clear()

    async def source() -> AsyncIterator[Write]:
        """`writes` may come from a scan, whose own error would say that nothing was written."""
        try:
            async for write in _runtime.each(writes):
                yield write
        except Error as error:
            if len(results) == len(part):
                raise
            for place in part:
                results[place] = error
            failed = BatchFailed(f"the writes broke off after {len(results)}, of which some may be applied: {error}")
            failed.results = results
            raise failed from error

    refusals: list[Error | None] = []

    async def expiry_refusal() -> Error | None:
        """The answer is kept, or a cluster of level 1 would be asked again for each write."""
        if not refusals:
            try:
                await _levels.require(caller, _levels.EXPIRY)
                refusals.append(None)
            except Error as error:
                refusals.append(error)
        return refusals[0]

    async for write in source():
        if not names and isinstance(write, Put):
            names = list(write.row)
        try:
            message = _message(write, names)
        except InvalidArgument as error:
            results.append(error)
            continue
        if sets_expiry(write) and (refusal := await expiry_refusal()):
            results.append(refusal)
            continue
        size = message.ByteSize()
        if part and (part_bytes + size > _PART_BYTES or len(part) == _PART_WRITES):
            await flush()
            part_bytes = 0
        part[len(results)] = message
        part_bytes += size
        results.append(0)
    if part:
        await flush()

    versions = [result for result in results if isinstance(result, int)]
    if len(versions) == len(results):
        return versions
    place, first = next((place, result) for place, result in enumerate(results) if isinstance(result, Error))
    failed = BatchFailed(f"{len(results) - len(versions)} of {len(results)} writes failed; write {place}: {first}")
    failed.results = results
    raise failed from first


def _message(write: Write, names: list[str]) -> kv_pb2.Write:
    match write:
        case Put(row) if row and list(row) == names:
            compact = value_pb2.Row(values=map(encode, row.values()))
            put = kv_pb2.PutRequest(row=compact, condition=condition_message(write.when), ttl=ttl_message(write.ttl))
            return kv_pb2.Write(put=put)
        case Put():
            return kv_pb2.Write(put=put_message(write))
        case Update():
            return kv_pb2.Write(update=update_message(write))
        case Delete():
            return kv_pb2.Write(delete=delete_message(write))
    raise InvalidArgument(f"a write is a Put, an Update or a Delete, not a {type(write).__name__}")


async def send(caller: Caller, request: kv_pb2.BatchWriteRequest) -> list[int | Error]:
    """Repeats the whole request while any write lacks an answer. Its id keeps the others from a second effect."""
    known: dict[int, int | Error] = {}
    # The writes that some attempt may have applied.
    in_doubt: set[int] = set()

    async def attempt(node: Node, allowed_s: float) -> None:
        try:
            reply = await node.channel.call(_BATCH_WRITE, body, allowed_s, caller.headers)
        except grpc.RpcError as failure:
            if isinstance(node.error_of(failure, writes=True), OutcomeUnknown):
                in_doubt.update(range(len(request.writes)))
            raise
        pending: Error | None = None
        for place, result in enumerate(reply.results):
            if not result.HasField("failure"):
                known[place] = result.version
            elif place not in known:
                error = error_from(result.failure)
                if isinstance(error, OutcomeUnknown):
                    in_doubt.add(place)
                if error.reason not in PASSING and not isinstance(error, DiskFull):
                    known[place] = unknown(error) if place in in_doubt and error.reason not in SETTLED else error
                elif not isinstance(pending, OutcomeUnknown):
                    pending = error
        if pending is not None:
            raise pending

    unanswered: Error = Internal("a node's reply lacks a result")
    try:
        body = serialise(request)
        await caller.repeat(attempt, writes=True)
    except Error as error:
        unanswered = error
    return [known.get(place, unanswered) for place in range(len(request.writes))]
