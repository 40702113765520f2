"""Scans, finds and snapshots."""

import pytest

import withy

ROWS = [{"town": town, "n": n, "size": n % 3 or None} for town in ("Leeds", "Lincoln", "York") for n in range(10)]


@pytest.fixture
def places(client, name):
    table = client.create_table(name, {"town": "text", "n": "int", "size": "int"}, key=["town", "n"])
    table.batch_write(map(withy.Put, ROWS))
    return table


def test_options_choose_rows_across_pages(places):
    for options, rows in [
        ({}, ROWS),
        ({"reverse": True}, ROWS[::-1]),
        ({"prefix": "L"}, ROWS[:20]),
        ({"equal": "York", "start": 2, "stop": 8}, ROWS[22:28]),
        ({"start": ("Leeds", 8), "stop": ("Lincoln", 1)}, ROWS[8:11]),
        ({"where": [("size", "is", None), ("n", ">", 0)]}, [row for row in ROWS if row["n"] in (3, 6, 9)]),
        ({"columns": ["n"], "limit": 9}, [{"n": n} for n in range(9)]),
        ({"limit": 0}, []),
    ]:
        assert list(places.scan(page_size=4, **options)) == rows, options
        assert places.count(**options) == len(rows), options
    assert sorted(places.scan(unordered=True, page_size=4), key=lambda row: (row["town"], row["n"])) == ROWS


def test_bad_options_are_refused_before_the_first_row(places):
    with pytest.raises(TypeError, match="prefx"):
        places.scan(prefx="L")
    for options in ({"limit": -1}, {"where": ("n", "=", 1)}, {"where": [("n", "=", None)]}):
        with pytest.raises(withy.InvalidArgument):
            places.scan(**options)


@pytest.mark.parametrize("kind", ["local", "global-hash", "global-range"])
def test_find_reads_through_an_index(client, places, name, kind):
    places.create_index(f"{name}_by_size", "size", kind=kind)
    index = client.index(f"{name}_by_size")
    found = sorted(index.find(equal=2, page_size=2), key=lambda row: (row["town"], row["n"]))
    assert found == [row for row in ROWS if row["size"] == 2]
    assert index.count(equal=2) == 9
    client.drop_index(index.name)
    with pytest.raises(withy.IndexNotFound):
        client.index(index.name)


def test_a_unique_index_refuses_a_repeat(accounts, name):
    accounts.create_index(f"{name}_by_owner", ["owner"], kind="global-hash", unique=True)
    with pytest.raises(withy.UniqueViolation):
        accounts.put({"id": 3, "owner": "ada"})
    with pytest.raises(withy.UniqueViolation):
        accounts.create_index(f"{name}_by_balance", ["balance"], kind="global-hash", unique=True)


def test_a_snapshot_hides_later_writes_until_it_is_closed(client, places):
    with client.snapshot(places.name) as snapshot:
        places.delete(("York", 9))
        assert list(places.scan(snapshot=snapshot)) == ROWS
        assert list(places.scan()) == ROWS[:-1]
    with pytest.raises(withy.SnapshotExpired):
        places.count(snapshot=snapshot)
