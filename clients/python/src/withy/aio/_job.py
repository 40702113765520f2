"""The job that checks or copies a table's rows for a new shape, while reads and writes go on."""

from __future__ import annotations

import time
from typing import Literal, TypeAlias

from withy._channel import Method
from withy._durations import Duration, seconds
from withy._errors import Error, InvalidArgument, JobNotFound, OutcomeUnknown, Refused, error_from
from withy._values import chosen
from withy.aio import _levels, _runtime
from withy.aio._retry import PASSING, Caller, new_request_id
from withy.v1 import catalog_pb2

JobAction: TypeAlias = Literal["pause", "resume", "cancel"]

_GET_JOB = Method("Catalog/GetTableJob", catalog_pb2.TableJob)
_CONTROL_JOB = Method("Catalog/ControlTableJob", catalog_pb2.ControlTableJobResponse)
_ACTIONS = {
    "pause": catalog_pb2.ControlTableJobRequest.PAUSE,
    "resume": catalog_pb2.ControlTableJobRequest.RESUME,
    "cancel": catalog_pb2.ControlTableJobRequest.CANCEL,
}
_POLL_S = 0.05


class TableJob:
    """A job, from a method of `Table`. Its attributes are as they were when it was last read; see `refresh`."""

    def __init__(self, caller: Caller, status: catalog_pb2.TableJob) -> None:
        self._caller = caller
        self.id: int = status.id
        """0 after a dry run."""
        self.table: str = status.table
        """The table's name when the job began."""
        self.description: str = status.description
        """What it changes, for people."""
        self._read(status)

    def _read(self, status: catalog_pb2.TableJob) -> None:
        self.state: str = status.state
        """`running`, `paused`, `done`, `failed` or `cancelled`; `planned` after a dry run."""
        self.step: str = status.step
        """Until it has ended: `copying` or `checking`, `indexing`, or `catching up`."""
        self.rows_done: int = status.rows_done
        """The rows that the step has taken."""
        self.rows_total: int = status.rows_total
        """The rows that the table had at the start."""
        self.copy_bytes: int = status.copy_bytes
        """The size of what it copies, for one replica. 0 if it only reads the rows."""
        self.rate: int = status.rate_rows
        """The most rows a second; 0 means no limit."""
        self.failure: Error | None = None
        """Why it failed."""
        if status.HasField("failure"):
            self.failure = error_from(status.failure)

    @property
    def ended(self) -> bool:
        """Whether it is done, failed or cancelled. After the last two the table is as it was."""
        return self.state in ("done", "failed", "cancelled")

    @property
    def progress(self) -> float:
        """The share of the rows that the step has taken, from 0 to 1."""
        return 1.0 if self.state == "done" else min(self.rows_done / max(self.rows_total, 1), 1.0)

    async def refresh(self) -> TableJob:
        """Reads its attributes again, and returns it."""
        if not self.id:
            raise JobNotFound("a dry run starts no job")
        if not self.ended:
            self._read(await self._caller.call(_GET_JOB, catalog_pb2.GetTableJobRequest(id=self.id)))
        return self

    async def wait(self, timeout: Duration | None = None) -> None:
        """Returns once it is done, and outlasts failing nodes.

        Raises what the job failed with, `Refused` if it was cancelled, or `OutcomeUnknown` after `timeout`.
        """
        timeout_s = float("inf") if timeout is None else seconds("timeout", timeout)
        if not timeout_s >= 0:
            raise InvalidArgument(f"timeout must be 0 seconds or more, not {timeout}")
        deadline = time.monotonic() + timeout_s
        while not await self._poll():
            if time.monotonic() >= deadline:
                raise OutcomeUnknown(f"the job on table {self.table} has not ended after {timeout_s:g} s, and goes on")
            await _runtime.sleep(_POLL_S)
        if self.failure is not None:
            raise self.failure
        if self.state == "cancelled":
            raise Refused(f"the job was cancelled, and table {self.table} stays as it was")

    async def pause(self) -> None:
        """Stops taking rows. The table's changes are kept meanwhile, and take space."""
        await self._control("pause")

    async def resume(self, *, rate: int | None = None) -> None:
        """Goes on, at a new rate if one is given. It also sets the rate of a job that runs."""
        await self._control("resume", rate)

    async def cancel(self) -> None:
        """Ends it, and frees its space. The table stays as it was."""
        await self._control("cancel")

    async def _poll(self) -> bool:
        try:
            return (await self.refresh()).ended
        except Error as error:
            if error.reason not in PASSING:
                raise
            return False

    async def _control(self, action: JobAction, rate: int | None = None) -> None:
        # The request names only the table, so for a job that has ended it would steer a later one.
        if (await self.refresh()).ended:
            raise Refused(f"the job on table {self.table} has ended as {self.state}")
        await control(self._caller, self.table, action, rate)
        # The action is applied, so a failure to read its effect must not pass for a refusal.
        await self._poll()

    def __repr__(self) -> str:
        return f"<withy.TableJob {self.id} of {self.table!r}: {self.description}; {self.state}>"


async def latest(caller: Caller, table: str) -> TableJob:
    await _levels.require(caller, _levels.ALTER_TABLE)
    return TableJob(caller, await caller.call(_GET_JOB, catalog_pb2.GetTableJobRequest(table=table)))


async def control(caller: Caller, table: str, action: JobAction, rate: int | None) -> None:
    request = catalog_pb2.ControlTableJobRequest(
        table=table,
        action=chosen("action", action, _ACTIONS),
        rate_rows=checked_rate(rate),
        request_id=new_request_id(),
    )
    await _levels.require(caller, _levels.ALTER_TABLE)
    await caller.call(_CONTROL_JOB, request, writes=True)


def checked_rate(rate: int | None) -> int | None:
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, int) or not 0 <= rate < 2**32):
        raise InvalidArgument(f"rate is a whole number of rows a second, or 0 for no limit, not {rate!r}")
    return rate
