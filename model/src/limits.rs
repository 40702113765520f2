//! The limits on what users send. docs/limits.md lists them.

use std::time::Duration;

/// The values of a row's key columns, together, and those of an index's term.
pub const KEY_BYTES: usize = 4 << 10;
/// The values of a row's other columns, together.
pub const ROW_BYTES: usize = 4 << 20;
/// One gRPC request, and the rows of one batch get.
pub const REQUEST_BYTES: usize = 16 << 20;
/// The keys of a batch get, the writes of a batch write, the parts of a transaction, and the rows
/// of a page.
pub const BATCH_ROWS: usize = 10_000;
/// Arrays and objects inside one another in a `json` value.
pub const JSON_DEPTH: usize = 64;
/// The columns of a table, and the filters of a request.
pub const COLUMNS: usize = 1_024;
/// The name of a table, column or node.
pub const NAME_BYTES: usize = 255;
/// The text or bytes of a column's default.
pub const DEFAULT_BYTES: usize = 1 << 10;
/// The `--split-at` boundaries of a new table.
pub const SPLIT_POINTS: usize = 1_024;
/// The digits of a `decimal`.
pub const DECIMAL_DIGITS: u8 = 38;
/// The `n` of `varchar(n)`, as in PostgreSQL.
pub const VARCHAR_CHARS: u32 = 10_485_760;
/// The files of an external table.
pub const FILES: usize = 10_000;
/// The module of a user's function.
pub const MODULE_BYTES: usize = 1 << 20;
/// The modules of all functions, together.
pub const ALL_MODULES_BYTES: usize = 4 << 20;
pub const FUNCTION_ARGUMENTS: usize = 16;
/// The memory of one call of a user's function.
pub const FUNCTION_MEMORY_BYTES: usize = 64 << 20;
/// The fuel of one call of a user's function. An instruction takes about one unit.
pub const FUNCTION_FUEL: u64 = 2_000_000_000;
/// The indexes of a table.
pub const INDEXES: usize = 16;
/// The CHECK constraints of a table.
pub const CHECKS: usize = 64;
/// The text of a stored expression, such as a check.
pub const EXPRESSION_BYTES: usize = 4 << 10;
/// Operators, calls and parentheses inside one another in a stored expression. Each further `+` is
/// a level, and a run of `AND`s or of `OR`s is one.
pub const EXPRESSION_DEPTH: usize = 64;
/// The multiplications in a stored expression.
pub const EXPRESSION_PRODUCTS: usize = 64;
/// A pattern of LIKE in a stored expression.
pub const PATTERN_CHARS: usize = 127;
/// A result of `||` in a stored expression.
pub const CONCAT_BYTES: usize = 8 << 20;
/// The snapshots that are open at once.
pub const SNAPSHOTS: usize = 256;
/// The text of one SQL statement.
pub const SQL_BYTES: usize = 256 << 10;
/// Expressions and queries inside one another in SQL, where each further `AND`, `+`, `JOIN` or
/// `UNION` is a level.
pub const SQL_DEPTH: usize = 256;
/// The query of a view.
pub const VIEW_BYTES: usize = 64 << 10;
/// The queries of all views of a cluster, with the names that they use.
pub const ALL_VIEWS_BYTES: usize = 2 << 20;
/// The tokens of a cluster.
pub const TOKENS: usize = 1_000;
/// The hash partitions of a cluster.
pub const HASH_PARTITIONS: u32 = 16_384;
/// The name of a lock.
pub const LOCK_NAME_BYTES: usize = 1 << 10;
/// The watches that one node serves at once.
pub const WATCHES: usize = 10_000;

/// A row's time to live, and how long a history is kept.
pub const LONGEST_TTL: Duration = Duration::from_secs(36_525 * 86_400);
/// How long a history is kept that a watch turned on, and how long it stays on with no watch.
pub const WATCHED_HISTORY: Duration = Duration::from_secs(86_400);
/// The longest lease that a leader grants to a snapshot without logging it.
pub const UNLOGGED_LEASE: Duration = Duration::from_secs(60);
/// How long a group remembers a request id, at least.
pub const REQUEST_ID_RETENTION: Duration = Duration::from_secs(60);
/// How long a client goes on repeating a write whose outcome it does not know.
pub const RETRY_WINDOW: Duration = Duration::from_secs(30);
/// How long a node works on one call, whatever its deadline. With [`RETRY_WINDOW`] it stays inside
/// the retention.
pub const CALL_TIME: Duration = Duration::from_secs(20);
/// The rows that one SQL transaction writes.
pub const TRANSACTION_ROWS: usize = 1 << 20;
/// The keys and values of those rows.
pub const TRANSACTION_BYTES: usize = 256 << 20;
/// How long an SQL transaction waits for its client.
pub const IDLE_TRANSACTION: Duration = Duration::from_secs(60);
