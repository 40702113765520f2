"""A node with TLS and tokens."""

import asyncio
import os
import subprocess

import adbc_driver_flightsql.dbapi as flight
import pytest
from adbc_driver_flightsql import DatabaseOptions

import withy

from nodes import PATIENCE_S, Cluster


def command(*words):
    return subprocess.check_output([os.environ["WITHY_BINARY"], *words], text=True).strip()


class Secure:
    def __init__(self, folder, cluster):
        self.folder, self.certs, self.ca_cert = folder, folder / "certs", folder / "certs/ca.crt"
        for name in ["certs", "foreign"]:
            command("certs", "create", "--dir", folder / name, "--hosts", "127.0.0.1")
        self.address = cluster.start(0, "--listen", "127.0.0.1:0", "--partitions", "4", "--certs-dir", self.certs)

    def token(self, *words):
        return command("token", *words, "--certs-dir", self.certs, "--endpoints", self.address, "--timeout", "2m")

    def client(self, token):
        return withy.Client(self.address, ca_cert=self.ca_cert, token=token, timeout=PATIENCE_S)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    cluster = Cluster(folder)
    try:
        yield Secure(folder, cluster)
    finally:
        cluster.__exit__()


def test_a_token_opens_what_its_role_allows_until_it_is_revoked(secure, monkeypatch):
    monkeypatch.setenv("WITHY_CA_CERT", str(secure.ca_cert))
    monkeypatch.setenv("WITHY_TOKEN", (secure.folder / "node-0/admin.token").read_text())
    with withy.Client(secure.address, timeout=PATIENCE_S) as admin:
        admin.put("greeting", "hello")
    with secure.client(secure.token("create", "reader", "--role", "read")) as reader:
        assert reader.get("greeting").value == b"hello"
        assert [row["key"] for row in reader.table("kv").scan()] == ["greeting"]
        assert reader.sql("select key from kv").to_arrow().to_pylist() == [{"key": "greeting"}]
        with pytest.raises(withy.PermissionDenied, match="role write"):
            reader.put("greeting", "goodbye")
        secure.token("revoke", "reader")
        with pytest.raises(withy.Unauthenticated, match="revoked"):
            reader.get("greeting")


def test_a_token_for_some_tables_follows_them_and_sees_no_other(secure):
    with secure.client((secure.folder / "node-0/admin.token").read_text()) as admin:
        mine = admin.create_table("mine", {"id": "int"}, key="id")
        theirs = admin.create_table("theirs", {"id": "int"}, key="id")
        with secure.client(secure.token("create", "limited", "--role", "write", "--table", "mine")) as limited:
            limited.table("mine").put({"id": 1})
            mine.rename("still_mine")
            mine.repartition(partition="range")
            assert [table.name for table in limited.tables()] == ["still_mine"]
            assert limited.table("still_mine").get(1) == {"id": 1}
            assert limited.table("still_mine").job().state == "done"
            with pytest.raises(withy.PermissionDenied):
                limited.txn(withy.Txn().put("theirs", {"id": 1}))
            with pytest.raises(withy.PermissionDenied):
                limited.table("still_mine").rename("ours")
        assert theirs.count() == 0


def test_wrong_credentials_are_refused_with_their_cause(secure, cluster):
    for address, ca_cert, cause in [
        (secure.address, secure.ca_cert, "no token"),
        (secure.address, "", "only TLS"),
        (secure.address, secure.folder / "foreign/ca.crt", "TLS failed"),
        (cluster.addresses[0], secure.ca_cert, "TLS failed"),
    ]:
        with pytest.raises(withy.Unauthenticated, match=cause):
            withy.Client(address, ca_cert=ca_cert, token="", timeout=30)
    with pytest.raises((withy.Unauthenticated, withy.Unreachable), match=r"certificate (must|names)"):
        withy.Client(secure.address.replace("127.0.0.1", "localhost"), ca_cert=secure.ca_cert, timeout=1)
    with pytest.raises(withy.InvalidArgument) as refusal:
        secure.client("secret\nmore")
    assert "secret" not in str(refusal.value)


def test_flight_sql_takes_the_same_token(secure):
    options = {
        DatabaseOptions.TLS_ROOT_CERTS.value: secure.ca_cert.read_text(),
        DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {secure.token('create', 'adbc', '--role', 'read')}",
    }
    connecting = flight.connect(f"grpc+tls://{secure.address}", db_kwargs=options, autocommit=True)
    with connecting as connection, connection.cursor() as cursor:
        cursor.execute("select 1")
        assert cursor.fetchall() == [(1,)]
        with pytest.raises(flight.Error, match="role admin"):
            cursor.execute("create table t (id int primary key)")


def test_the_asyncio_client_is_let_in_and_refused_alike(secure):
    token = secure.token("create", "asyncio", "--role", "read")

    async def main():
        with pytest.raises(withy.Unauthenticated, match="TLS failed"):
            async with withy.aio.Client(secure.address, ca_cert=secure.folder / "foreign/ca.crt", timeout=30):
                pass
        async with withy.aio.Client(secure.address, ca_cert=secure.ca_cert, token=token, timeout=PATIENCE_S) as client:
            assert await client.transact(lambda tx: tx.sql("select 1 as n")) == [{"n": 1}]
            secure.token("revoke", "asyncio")
            with pytest.raises(withy.Unauthenticated, match="revoked"):
                await client.transact(lambda tx: tx.sql("select 1"))

    asyncio.run(main())
