"""Tables that change shape, their jobs, and handles that hold an earlier shape."""

import pytest

import withy
from withy import Column, Condition, Default, Delete, Put, Txn
from withy.v1 import catalog_pb2, kv_pb2

from nodes import PATIENCE_S
from scripted import Scripted, refuse


def names(table):
    return [column.name for column in table.columns]


@pytest.fixture
def pairs(client, name):
    """By either column as the key, 1 and 2 name a row, but not the same one."""
    table = client.create_table(name, {"a": "int", "b": "int", "note": "text"}, key="a")
    table.batch_write([Put({"a": 1, "b": 2, "note": "first"}), Put({"a": 2, "b": 1, "note": "second"})])
    return table


@pytest.fixture
def slow_job(accounts):
    """It would take far longer than any test."""
    accounts.batch_write(Put({"id": id, "balance": 1}) for id in range(3, 2001))
    job = accounts.repartition(partition="range", rate=1, wait=False)
    yield job
    if not job.refresh().ended:
        job.cancel()


def test_a_table_is_created_with_checks(client, name):
    listed = client.create_table(name, {"id": "int"}, key="id", checks=["id > 0"])
    assert listed.checks == {f"{name}_id_check": "id > 0"}
    named = client.create_table(f"{name}_2", {"id": "int"}, key="id", checks={"small": "id < 9"})
    with pytest.raises(withy.CheckViolation, match="small"):
        named.put({"id": 9})


def test_the_handle_and_its_index_follow_a_rename(client, accounts, name):
    other = client.table(name)
    by_owner = accounts.create_index(f"{name}_by_owner", ["owner"], kind="global-hash")
    accounts.rename(f"{name}_2")
    assert (accounts.name, accounts.get(1)["owner"]) == (f"{name}_2", "ada")
    assert [row["id"] for row in by_owner.find(equal="bo")] == [2]
    with pytest.raises(withy.TableNotFound):
        other.get(1)


def test_old_handles_read_renamed_and_dropped_columns_rightly(client, accounts, name):
    other = client.table(name)
    accounts.rename_column("id", "number")
    accounts.drop_column("owner")
    accounts.add_column(Column("owner", "int", default=7))
    assert (accounts.key, names(accounts)) == (("number",), ["number", "balance", "owner"])
    assert client.table(name).columns == accounts.columns
    other.batch_write([Put({"owner": 8, "number": 3, "balance": 5})])
    rows = [{"number": 1, "balance": 100, "owner": 7}, {"number": 3, "balance": 5, "owner": 8}]
    for table in accounts, other:
        assert table.batch_get([1, 3]) == rows
        assert list(table.scan(where=[("number", "!=", 2)])) == rows
    with pytest.raises(withy.ColumnNotFound):
        other.put({"id": 4})
    with pytest.raises(withy.Refused, match="key"):
        accounts.drop_column("number")


def test_defaults_are_set_and_dropped(accounts):
    accounts.add_column(Column("seen", "timestamp"))
    accounts.set_default("balance", 0)
    accounts.set_default("seen", Default.NOW)
    row = accounts.put({"id": 3})
    assert (row["balance"], row["seen"] is None) == (0, False)
    accounts.drop_default("balance")
    assert accounts.put({"id": 4})["balance"] is None
    assert [column.default for column in accounts.columns] == [None, None, None, Default.NOW]


def test_not_null_is_set_and_dropped(accounts):
    job = accounts.set_not_null("owner")
    assert (job.state, job.progress, job.copy_bytes, accounts.columns[1].not_null) == ("done", 1, 0, True)
    assert accounts.set_not_null("owner") is None
    with pytest.raises(withy.InvalidArgument):
        accounts.put({"id": 3})
    accounts.drop_not_null("owner")
    assert accounts.put({"id": 3})["owner"] is None


def test_a_check_is_added_only_if_every_row_passes(accounts):
    with pytest.raises(withy.JobNotFound):
        accounts.job()
    with pytest.raises(withy.CheckViolation):
        accounts.add_check("balance > 100")
    failed = accounts.job()
    assert (failed.state, type(failed.failure), accounts.checks) == ("failed", withy.CheckViolation, {})
    accounts.add_check("balance >= 0", name="solvent")
    assert accounts.checks == {"solvent": "balance >= 0"}
    with pytest.raises(withy.CheckViolation):
        accounts.update(1, add={"balance": -101})
    accounts.drop_check("solvent")
    assert accounts.update(1, add={"balance": -101})["balance"] == -1


def test_a_new_type_and_partitioning_leave_handles_good(client, accounts, name):
    other = client.table(name)
    by_owner = accounts.create_index(f"{name}_by_owner", ["owner"], kind="global-range")
    accounts.set_type("balance", "varchar(5)")
    accounts.repartition(split_at=[2])
    assert (accounts.columns[2].type, accounts.partition) == ("varchar(5)", "range")
    assert other.get(2) == {"id": 2, "owner": "bo", "balance": "100"}
    assert [row["id"] for row in by_owner.find(equal="bo")] == [2]
    assert client.txn(Txn().delete(name, 1))
    assert accounts.repartition(partition="range", split_at=[2]) is None


def test_a_dry_run_changes_nothing(client, accounts, name):
    plan = accounts.repartition(key="owner", dry_run=True)
    assert (plan.id, plan.state, plan.description) == (0, "planned", "key (owner)")
    for use in plan.wait, plan.cancel, accounts.job:
        with pytest.raises(withy.JobNotFound):
            use()
    assert client.table(name).key == ("id",)


def test_an_old_key_never_names_another_row(client, pairs, name):
    pairs.repartition(key="b")
    # Neither a later change through the handle nor a listing moves anything on to the new key.
    pairs.set_default("note", "none")
    client.tables()
    assert pairs.key == ("a",)
    for use in [
        lambda: pairs.get(1),
        lambda: pairs.batch_get([1]),
        lambda: pairs.update(1, set={"note": "wrong"}),
        lambda: pairs.delete(1),
        lambda: list(pairs.scan(equal=1)),
        lambda: pairs.count(start=2),
        lambda: pairs.watch(equal=1),
        lambda: client.txn(Txn().delete(name, 1)),
        lambda: client.txn(Txn().when(name, 1, Condition(exists=True)).put("kv", {"key": name, "value": b""})),
        lambda: client.modify([(name, 1)], lambda _: Txn()),
    ]:
        with pytest.raises(withy.TableChanged):
            use()
    with pytest.raises(withy.BatchFailed) as failed:
        pairs.batch_write([Delete(1)])
    assert list(map(type, failed.value.results)) == [withy.TableChanged]
    assert [row["note"] for row in pairs.scan()] == ["second", "first"]

    again = client.table(name)
    assert (again.key, again.get(1)["note"]) == (("b",), "second")
    assert client.txn(Txn().get(name, 1)).results[0]["note"] == "second"


def test_a_transaction_holds_the_key_through_a_rename(client, pairs, name):
    pairs.rename(f"{name}_2")
    pairs.repartition(key="b")
    with pytest.raises(withy.TableChanged):
        client.txn(Txn().get(pairs.name, 1))


def test_a_key_that_two_rows_share_fails_the_job(accounts):
    with pytest.raises(withy.UniqueViolation):
        accounts.repartition(key="balance")
    assert accounts.get(1)["owner"] == "ada"


def test_a_job_is_paused_and_resumed(client, accounts, slow_job):
    slow_job.pause()
    assert (slow_job.state, slow_job.rate, accounts.job().id) == ("paused", 1, slow_job.id)
    with pytest.raises(withy.OutcomeUnknown, match="goes on"):
        slow_job.wait(timeout=0)
    accounts.update(1, set={"owner": "meanwhile"})
    slow_job.resume(rate=0)
    slow_job.wait(PATIENCE_S)
    assert client.table(accounts.name).partition == "range"
    assert (accounts.count(), accounts.get(1)["owner"]) == (2000, "meanwhile")


def test_a_cancelled_job_leaves_the_table_and_steers_no_later_one(client, accounts, slow_job):
    seen_running = accounts.job()
    slow_job.cancel()
    with pytest.raises(withy.Refused, match="cancelled"):
        slow_job.wait(PATIENCE_S)
    assert client.table(accounts.name).partition == "hash"
    later = accounts.repartition(partition="replicated", rate=1, wait=False)
    with pytest.raises(withy.Refused, match="ended"):
        seen_running.cancel()
    assert later.refresh().state == "running"
    accounts.control_job("cancel")
    with pytest.raises(withy.Refused, match="no job"):
        accounts.control_job("pause")


def test_alter_table_is_a_statement_that_writes(client, accounts, name):
    statement = f"alter table {name} drop column owner"
    with pytest.raises(withy.InvalidArgument, match="execute"):
        client.sql(statement)
    client.execute(statement)
    assert accounts.get(1) == {"id": 1, "balance": 100}


TABLE = {"Catalog/GetTable": lambda *_: catalog_pb2.Table(name="t", id=5)}
STARTED = {"Catalog/AlterTable": lambda *_: catalog_pb2.AlterTableResponse(job={"id": 9, "state": "running"})}


@pytest.mark.parametrize(
    "options", [{}, {"partition": "list"}, *({"key": "a", "rate": rate} for rate in [-1, 2**32, 0.5, True])]
)
def test_scripted_node_is_sent_no_absurd_repartition(options):
    with Scripted(TABLE) as node, withy.Client(node.address) as client, pytest.raises(withy.InvalidArgument):
        client.table("t").repartition(**options)


def test_scripted_header_names_each_opened_table_once():
    tables = {"kv": {"id": 1}, "new": {"id": 5}, "copied": {"id": 9, "lineage": {"origin": 6, "key_version": 2}}}
    headers = []

    def get_table(body, _):
        name = catalog_pb2.GetTableRequest.FromString(body).name
        return catalog_pb2.Table(name=name, **tables[name])

    def txn(_, context):
        headers.append(dict(context.invocation_metadata()).get("withy-keys"))
        return kv_pb2.TxnResponse()

    with Scripted({"Catalog/GetTable": get_table, "Kv/Txn": txn}) as node, withy.Client(node.address) as client:
        for name in tables:
            client.table(name)
        client.txn(Txn().get("kv", "key").get("unopened", 1))
        client.txn(Txn().get("copied", 1).delete("copied", 2).update("new", 1))
    assert headers == [None, "5:0,6:2"]


def test_scripted_wait_outlasts_an_outage():
    outage = ["NO_MAJORITY"] * 20

    def get_job(_, context):
        return refuse(context, outage.pop()) if outage else catalog_pb2.TableJob(id=9, state="done")

    node = Scripted({**TABLE, **STARTED, "Catalog/GetTableJob": get_job})
    with node, withy.Client(node.address, timeout=1) as client:
        assert client.table("t").set_not_null("a").state == "done"


def test_scripted_job_that_began_is_not_said_to_have_failed():
    node = Scripted({**TABLE, **STARTED, "Catalog/GetTableJob": lambda _, context: refuse(context, "UNAUTHENTICATED")})
    with node, withy.Client(node.address) as client, pytest.raises(withy.OutcomeUnknown, match="may go on"):
        client.table("t").set_not_null("a")
