const assert = require("node:assert/strict");
const { Client } = require("pg");

const COLUMNS = `id bigint primary key, flag boolean, ratio float8, price numeric(38,10), name text, raw bytea,
  day date, at timestamptz, token uuid, doc jsonb`;
const MOST = "9999999999999999999999999999.9999999999";
const NIL = "00000000-0000-0000-0000-000000000000";
const ROWS = [
  ["-9223372036854775808", false, -Infinity, `-${MOST}`, "", Buffer.from([]), new Date("0001-01-01T00:00:00Z"), new Date(-1), NIL, {}],
  ["1", null, null, null, null, null, null, null, null, null],
  ["9223372036854775807", true, NaN, MOST, "it's \\ é😀", Buffer.from([0, 255]), new Date("9999-12-31T00:00:00Z"),
    new Date("2024-02-29T23:59:59.999Z"), NIL.replaceAll("0", "f"), { a: [1, null] }],
];

async function main(db) {
  await db.query(`create table t (${COLUMNS})`);
  const insert = { name: "insert", text: "insert into t values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)" };
  for (const values of ROWS) {
    assert.equal((await db.query({ ...insert, values })).rowCount, 1);
  }
  assert.deepEqual((await db.query({ text: "select * from t order by id", rowMode: "array" })).rows, ROWS);
  assert.deepEqual((await db.query("select id from t where id = any($1)", [[1, 2]])).rows, [{ id: "1" }]);

  await assert.rejects(db.query({ ...insert, values: ROWS[1] }), { code: "23505", constraint: "t_pkey" });
  await assert.rejects(db.query("select * from t where id = $1", ["x"]), { code: "22P02" });
  await assert.rejects(db.query("delete from t; select 1 / 0"), { code: "22012" });
  const batch = await db.query("update t set flag = true; select count(*) as n from t");
  assert.deepEqual(batch.map((it) => [it.command, it.rowCount]), [["UPDATE", 3], ["SELECT", 1]]);
  console.log("all checked");
}

const db = new Client({ connectionString: process.env.WITHY_URL });
db.connect()
  .then(() => main(db))
  .finally(() => db.end());
