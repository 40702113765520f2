import os
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest


@pytest.fixture
def url():
    return os.environ["WITHY_URL"]


@pytest.fixture
def every_type():
    """The columns of a table, and rows for it: usual values, NULLs, and the extremes."""
    columns = """id bigint primary key, flag boolean, ratio double precision, price numeric(38,10), name text,
        code varchar(3), raw bytea, day date, at timestamptz, token uuid, doc jsonb"""
    utc = timezone.utc
    most = Decimal("9999999999999999999999999999.9999999999")
    low = (-(2**63), False, float("-inf"), most.copy_negate(), "", "", b"", date.min, datetime.min.replace(tzinfo=utc))
    usual = (1, True, 0.1, Decimal("0.00001"), "it's \\ é\n\t\"😀", "abc", b"\0\xff\\", date(2024, 2, 29))
    high = (2**63 - 1, True, 5e-324, most, "NULL", "é", bytes(range(256)), date.max, datetime.max.replace(tzinfo=utc))
    return columns, [
        (*low, UUID(int=0), []),
        (*usual, datetime(1969, 12, 31, 23, 59, 59, 5, utc), UUID(int=7), {"a": [1, None, "é"]}),
        (2, *[None] * 10),
        (*high, UUID(int=2**128 - 1), "text"),
    ]
