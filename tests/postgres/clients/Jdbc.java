import java.math.BigDecimal;
import java.sql.*;
import java.time.LocalDate;
import java.util.*;

public class Jdbc {
    static void expect(Object found, Object expected) {
        if (!found.equals(expected)) throw new AssertionError("found " + found + ", expected " + expected);
    }

    /** Each row as the values of these columns, with | between them. */
    static List<String> lines(ResultSet rows, String... columns) throws SQLException {
        List<String> lines = new ArrayList<>();
        while (rows.next()) {
            StringJoiner line = new StringJoiner("|");
            for (String column : columns) line.add(rows.getString(column));
            lines.add(line.toString());
        }
        return lines;
    }

    public static void main(String[] arguments) throws SQLException {
        String url = System.getenv("WITHY_URL").replace("postgres://app@", "jdbc:postgresql://");
        try (Connection db = DriverManager.getConnection(url, "app", "")) {
            db.createStatement().execute(
                "create table t (id int, part text, price numeric(8,2) not null default 0, day date, at timestamptz,"
                + " code varchar(9) unique, primary key (part, id)); create index by_day on t (day, price);"
                + " create view v as select id from t");
            write(db);
            read(db);
            describe(db.getMetaData());
        }
        System.out.println("all checked");
    }

    static void write(Connection db) throws SQLException {
        PreparedStatement insert = db.prepareStatement("insert into t values (?, 'a', ?, ?, ?, ?)");
        for (int id = 0; id < 1000; id++) {
            insert.setInt(1, id);
            insert.setBigDecimal(2, BigDecimal.valueOf(id, 2));
            insert.setDate(3, java.sql.Date.valueOf("2024-02-29"));
            insert.setTimestamp(4, new Timestamp(id));
            insert.setString(5, id % 2 == 0 ? null : "c" + id);
            insert.addBatch();
        }
        expect(Arrays.stream(insert.executeBatch()).sum(), 1000);
        try {
            insert.execute();
            throw new AssertionError("a key was taken twice");
        } catch (SQLException refusal) {
            expect(refusal.getSQLState(), "23505");
        }
    }

    static void read(Connection db) throws SQLException {
        // From its fifth use on, the driver names the statement and asks for binary.
        PreparedStatement one = db.prepareStatement("select * from t where part = ? and id = ?");
        for (int id = 0; id < 8; id++) {
            one.setString(1, "a");
            one.setLong(2, id);
            ResultSet row = one.executeQuery();
            expect(row.next(), true);
            expect(row.getBigDecimal("price"), BigDecimal.valueOf(id, 2));
            expect(row.getObject("day", LocalDate.class), LocalDate.of(2024, 2, 29));
            expect(row.getTimestamp("at"), new Timestamp(id));
        }
        db.setAutoCommit(false);
        PreparedStatement some = db.prepareStatement("select id from t where id <> all(?) order by id");
        some.setArray(1, db.createArrayOf("int8", new Long[] {0L, 1L}));
        some.setFetchSize(64);
        List<String> ids = lines(some.executeQuery(), "id");
        expect(List.of(ids.size(), ids.get(0), ids.get(997)), List.of(998, "2", "999"));
        db.commit();
        expect(db.getTransactionIsolation(), Connection.TRANSACTION_SERIALIZABLE);
    }

    static void describe(DatabaseMetaData catalog) throws SQLException {
        expect(lines(catalog.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "TABLE_TYPE"),
            List.of("kv|TABLE", "t|TABLE", "v|VIEW"));
        expect(lines(catalog.getColumns(null, "public", "t", "%c%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE", "ORDINAL_POSITION"),
            List.of("price|numeric|8|NO|3", "code|varchar|9|YES|6"));
        expect(lines(catalog.getPrimaryKeys(null, "public", "t"), "COLUMN_NAME", "KEY_SEQ", "PK_NAME").stream().sorted().toList(),
            List.of("id|2|t_pkey", "part|1|t_pkey"));
        expect(lines(catalog.getIndexInfo(null, "public", "t", false, false), "INDEX_NAME", "COLUMN_NAME", "NON_UNIQUE"),
            List.of("t_code_key|code|f", "t_pkey|part|f", "t_pkey|id|f", "by_day|day|t", "by_day|price|t"));
        expect(lines(catalog.getImportedKeys(null, "public", "t"), "FK_NAME"), List.of());
        expect(lines(catalog.getSchemas(), "TABLE_SCHEM"), List.of("information_schema", "pg_catalog", "public"));
    }
}
