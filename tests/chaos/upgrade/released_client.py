"""A program as the released docs would have it. It runs with the released client, against WITHY_ENDPOINTS."""

import withy
from withy import Condition, Put, Txn

with withy.Client(timeout=90) as client:
    version = client.put("from python", "hello")
    entry = client.get("from python")
    assert (entry.value, entry.version) == (b"hello", version)
    assert client.get("nothing") is None
    try:
        client.put("from python", "again", when=Condition(exists=False))
    except withy.ConditionFailed:
        pass
    else:
        raise AssertionError("a condition was ignored")

    ports = client.create_table("ports", {"name": "text", "county": "text", "visits": "int"}, key=["name"])
    ports.put({"name": "Hull", "county": "Yorkshire", "visits": 0})
    assert ports.update("Hull", add={"visits": 3})["visits"] == 3
    ports.batch_write(Put({"name": name, "county": "Kent", "visits": 0}) for name in ["Deal", "Dover"])
    assert [row["name"] for row in ports.scan(page_size=1)] == ["Deal", "Dover", "Hull"]
    assert [row["name"] for row in ports.scan(where=[("visits", ">", 0)])] == ["Hull"]

    by_county = ports.create_index("ports_by_county", ["county"], kind="global-hash")
    assert [row["name"] for row in by_county.find(equal="Kent")] == ["Deal", "Dover"]

    move = Txn().when("ports", "Hull", Condition(where=[("visits", ">=", 2)]))
    move.update("ports", "Hull", add={"visits": -2}).update("ports", "Deal", add={"visits": 2})
    assert client.txn(move).committed
    assert client.txn(move).failed_condition == 0
    assert [row["visits"] for row in ports.batch_get(["Deal", "Hull"])] == [2, 1]

    with client.snapshot("ports") as snapshot:
        assert ports.delete("Dover")
        assert (ports.count(snapshot=snapshot), ports.count()) == (3, 2)
