"""Pages, and their cursors in other clients and in the command line."""

import json

import pytest

import withy

from nodes import PATIENCE_S

ROWS = [{"id": id, "size": id % 2} for id in range(12)]


@pytest.fixture
def things(client, name):
    table = client.create_table(name, {"id": "int", "size": "int"}, key="id")
    table.batch_write(map(withy.Put, ROWS))
    return table


def walk(cluster, open_source, **options):
    """The rows of each page. Every page is read by a new client."""
    pages, cursor = [], None
    for _ in ROWS:
        with withy.Client(cluster.addresses, timeout=PATIENCE_S) as client:
            page = open_source(client).page(after=cursor, **options)
        pages.append(page.rows)
        if (cursor := page.cursor) is None:
            return pages
    raise AssertionError(f"the pages do not end: {pages}")


def command_page(cluster, *arguments):
    done = cluster.run(*arguments, "--output", "json")
    assert done.returncode == 0, done.stderr
    cursor = json.loads(done.stderr.splitlines()[-1])["cursor"] if done.stderr else None
    return withy.Page([json.loads(line) for line in done.stdout.splitlines()], cursor)


def test_pages_of_a_scan_give_each_row_once_and_the_last_has_no_cursor(cluster, things, name):
    for options, pages in [
        ({"limit": 5, "page_size": 2}, [ROWS[:5], ROWS[5:10], ROWS[10:]]),
        ({"limit": 6}, [ROWS[:6], ROWS[6:]]),
        ({"limit": 8, "reverse": True}, [ROWS[:3:-1], ROWS[3::-1]]),
        ({"limit": 3, "where": [("size", "=", 0)]}, [ROWS[:6:2], ROWS[6::2]]),
        ({"limit": 3, "start": 99}, [[]]),
        ({}, [ROWS]),
    ]:
        assert walk(cluster, lambda client: client.table(name), **options) == pages, options


@pytest.mark.parametrize("kind", ["local", "global-hash", "global-range"])
def test_pages_of_a_find_end_among_equal_terms(cluster, things, name, kind):
    index = things.create_index(f"{name}_i", ["size"], kind=kind)
    pages = walk(cluster, lambda client: client.index(index.name), equal=1, limit=2)
    assert pages == [ROWS[1:4:2], ROWS[5:8:2], ROWS[9::2]]
    assert list(index.find(equal=1, after=index.page(equal=1, limit=2).cursor)) == ROWS[5::2]


def test_a_cursor_outlasts_its_row(things):
    cursor = things.page(limit=3).cursor
    things.batch_write([withy.Delete(2), withy.Delete(3)])
    assert list(things.scan(after=cursor)) == ROWS[4:]


def test_the_command_line_has_the_same_cursors(cluster, things, name):
    index = things.create_index(f"{name}_i", ["size"], kind="global-hash")
    for source, options, command in [
        (things, {}, ["scan", "-t", name]),
        (things, {"start": "2", "reverse": True}, ["scan", "-t", name, "--from", "2", "--reverse"]),
        (things, {"where": [("size", "=", "1")]}, ["scan", "-t", name, "--where", "size = 1"]),
        (index, {"equal": "1"}, ["find", "--index", index.name, "--eq", "1"]),
    ]:
        # A cursor is tied to its request as sent, and the command names its columns and gives its values as text.
        options["columns"] = ["size", "id"]
        command += ["--columns", "size,id"]
        ours = source.page(limit=2, **options)
        theirs = command_page(cluster, *command, "--limit", "2")
        assert ours == theirs, command
        rest = source.page(**options).rows[2:]
        assert source.page(after=theirs.cursor, **options).rows == rest, command
        assert command_page(cluster, *command, "--after", ours.cursor).rows == rest, command


def test_a_cursor_of_another_scan_and_a_page_of_no_rows_are_refused(things):
    cursor = things.page(limit=3).cursor
    for options in ({"after": cursor, "reverse": True}, {"after": "nonsense"}, {"limit": 0}):
        with pytest.raises(withy.InvalidArgument):
            things.page(**options)
    with pytest.raises(withy.InvalidArgument):
        things.count(after=cursor)
