//! The one error type that nodes, the client and the command line share.

/// The result of anything that withy can refuse.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a failure. Programs look at the reason; the message is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    fields: Box<[(Field, String)]>,
}

/// A thing that an error may name for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Field {
    Table,
    Index,
    Check,
    Column,
    /// The key of the refused row, as a JSON array.
    Key,
    /// For a node that was removed: `recovery`, if the cluster went on without writes that it may hold.
    Cause,
}

impl Field {
    pub const ALL: [Self; 6] = [
        Self::Table,
        Self::Index,
        Self::Check,
        Self::Column,
        Self::Key,
        Self::Cause,
    ];

    /// The name in `ErrorInfo` and in JSON errors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Index => "index",
            Self::Check => "check",
            Self::Column => "column",
            Self::Key => "key",
            Self::Cause => "cause",
        }
    }
}

/// The canonical gRPC codes that withy uses. This crate has its own enum so that it needs no gRPC
/// library.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcCode {
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    OutOfRange,
    Aborted,
    Unavailable,
    ResourceExhausted,
    Unauthenticated,
    PermissionDenied,
    Internal,
}

impl GrpcCode {
    fn name(self) -> &'static str {
        match self {
            Self::NotFound => "NOT_FOUND",
            Self::AlreadyExists => "ALREADY_EXISTS",
            Self::FailedPrecondition => "FAILED_PRECONDITION",
            Self::InvalidArgument => "INVALID_ARGUMENT",
            Self::OutOfRange => "OUT_OF_RANGE",
            Self::Aborted => "ABORTED",
            Self::Unavailable => "UNAVAILABLE",
            Self::ResourceExhausted => "RESOURCE_EXHAUSTED",
            Self::Unauthenticated => "UNAUTHENTICATED",
            Self::PermissionDenied => "PERMISSION_DENIED",
            Self::Internal => "INTERNAL",
        }
    }
}

/// Defines [`Reason`] from lines of the form `Variant = "NAME", GrpcCode;`.
macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $code:ident;)*) => {
        /// Why a request failed, grouped by what the caller does next.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason { $($(#[$doc])* $variant,)* }

        impl Reason {
            /// The name in `ErrorInfo` and in JSON errors.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The name of the canonical gRPC code.
            pub fn code(self) -> &'static str {
                self.grpc_code().name()
            }

            /// The canonical gRPC code, for code that decides by it.
            #[doc(hidden)]
            pub fn grpc_code(self) -> GrpcCode {
                match self { $(Self::$variant => GrpcCode::$code,)* }
            }

            /// Whether the gRPC code is `UNAVAILABLE`.
            pub fn is_unavailable(self) -> bool {
                self.grpc_code() == GrpcCode::Unavailable
            }

            /// The inverse of [`Self::name`].
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

reasons! {
    // The answer is no.
    /// No row has that key.
    RowNotFound = "ROW_NOT_FOUND", NotFound;
    /// No table has that name.
    TableNotFound = "TABLE_NOT_FOUND", NotFound;
    /// A table, column, index, function or token of that name exists.
    AlreadyExists = "ALREADY_EXISTS", AlreadyExists;
    /// The write's condition did not hold, so nothing was written.
    ConditionFailed = "CONDITION_FAILED", FailedPrecondition;
    /// A key that must be unique is taken.
    UniqueViolation = "UNIQUE_VIOLATION", AlreadyExists;
    /// The row does not pass a CHECK of its table.
    CheckViolation = "CHECK_VIOLATION", FailedPrecondition;
    /// The SQL transaction has had an error, or was idle for too long. Nothing of it is written.
    TransactionFailed = "TRANSACTION_FAILED", FailedPrecondition;
    /// No index has that name.
    IndexNotFound = "INDEX_NOT_FOUND", NotFound;
    /// The index is still being built.
    IndexNotReady = "INDEX_NOT_READY", FailedPrecondition;
    /// No user's function has that name, or the one that had it was replaced.
    FunctionNotFound = "FUNCTION_NOT_FOUND", NotFound;
    /// No job has that id, or none has changed the table lately.
    JobNotFound = "JOB_NOT_FOUND", NotFound;
    /// No node has that name.
    NodeNotFound = "NODE_NOT_FOUND", NotFound;
    /// No token has that name.
    TokenNotFound = "TOKEN_NOT_FOUND", NotFound;
    /// No partition has that id.
    PartitionNotFound = "PARTITION_NOT_FOUND", NotFound;
    /// The cluster has changed since the plan was made, or does not know the plan.
    StalePlan = "STALE_PLAN", FailedPrecondition;
    /// The change is unsafe or impossible as the cluster is now. The message says why.
    Refused = "REFUSED", FailedPrecondition;
    /// The table's history does not reach back to the cursor. Watch again from a snapshot.
    CursorExpired = "CURSOR_EXPIRED", FailedPrecondition;
    /// The request, cursor or snapshot holds an earlier shape of its table. The message says what changed.
    TableChanged = "TABLE_CHANGED", FailedPrecondition;
    /// No running statement or open transaction has that id.
    QueryNotFound = "QUERY_NOT_FOUND", NotFound;
    /// Someone cancelled the statement, or it ran past its timeout. Nothing of it is written, unless
    /// the message says that a CREATE, ALTER or DROP goes on.
    QueryCancelled = "QUERY_CANCELLED", FailedPrecondition;
    /// Someone else holds the lock, and the caller would not wait.
    LockHeld = "LOCK_HELD", FailedPrecondition;
    /// The lock, or the place in its queue, was not renewed in time.
    LockLost = "LOCK_LOST", Aborted;

    // Fix the request.
    /// The request is malformed, or a value does not suit its column.
    InvalidArgument = "INVALID_ARGUMENT", InvalidArgument;
    /// The table has no column of that name.
    ColumnNotFound = "COLUMN_NOT_FOUND", InvalidArgument;
    /// The request is past a documented limit.
    LimitExceeded = "LIMIT_EXCEEDED", InvalidArgument;
    /// The sum of an `add` does not fit its column.
    Overflow = "OVERFLOW", OutOfRange;

    // Give other credentials.
    /// The call has no valid token or no TLS, or the node's certificate is not trusted.
    Unauthenticated = "UNAUTHENTICATED", Unauthenticated;
    /// The token's role does not allow the call.
    PermissionDenied = "PERMISSION_DENIED", PermissionDenied;

    // Try again.
    /// No leader with a majority was found in time. A write was surely not applied.
    NoMajority = "NO_MAJORITY", Unavailable;
    /// A node or group did not answer in time, or the node is starting or stopping. A write was
    /// surely not applied.
    Unreachable = "UNREACHABLE", Unavailable;
    /// The write may or may not be applied. A prompt retry with the same request id tells which.
    OutcomeUnknown = "OUTCOME_UNKNOWN", Unavailable;
    /// Other transactions kept the keys locked until the time was up. A write was surely not
    /// applied.
    Contended = "CONTENDED", Aborted;
    /// The SQL transaction lost to another, and nothing of it is written. Run it again.
    SerializationFailure = "SERIALIZATION_FAILURE", Aborted;
    /// The snapshot was closed, or its lease ran out. Open another.
    SnapshotExpired = "SNAPSHOT_EXPIRED", Aborted;
    /// A node failed while a query ran, and it could not be run again. The rows so far are not all.
    /// Run it again.
    QueryInterrupted = "QUERY_INTERRUPTED", Aborted;
    /// A request that asked not to be forwarded came to a node that does not lead its group.
    StaleRoute = "STALE_ROUTE", Unavailable;
    /// The node has no memory to spare for the request. A write was surely not applied.
    Overloaded = "OVERLOADED", ResourceExhausted;

    // Call an operator.
    /// The node's disk is nearly full. A write was surely not applied.
    DiskFull = "DISK_FULL", ResourceExhausted;
    /// The node belongs to another cluster than the caller expects.
    WrongCluster = "WRONG_CLUSTER", FailedPrecondition;
    /// The calling node is no longer part of the cluster.
    NodeRemoved = "NODE_REMOVED", FailedPrecondition;
    /// Stored data is damaged, or withy has a bug.
    Internal = "INTERNAL", Internal;
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            fields: Box::default(),
        }
    }

    /// Sets one of its fields.
    pub fn with(self, field: Field, value: impl Into<String>) -> Self {
        let mut fields = self.fields.into_vec();
        fields.retain(|it| it.0 != field);
        fields.push((field, value.into()));
        fields.sort();
        Self {
            fields: fields.into(),
            ..self
        }
    }

    pub fn field(&self, field: Field) -> Option<&str> {
        self.fields().find(|it| it.0 == field).map(|it| it.1)
    }

    pub fn fields(&self) -> impl Iterator<Item = (Field, &str)> {
        self.fields
            .iter()
            .map(|(field, value)| (*field, value.as_str()))
    }

    /// Whether it may be an index's refusal of a row, which no retry cures.
    #[doc(hidden)]
    pub fn is_index_refusal(&self) -> bool {
        matches!(self.reason, Reason::UniqueViolation | Reason::LimitExceeded)
            || self.field(Field::Index).is_some()
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidArgument, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(Reason::LimitExceeded, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Reason::Internal, message)
    }

    /// Puts what was being worked on in front of the message.
    pub fn context(self, what: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{what}: {}", self.message),
            ..self
        }
    }
}

/// Quotes a user's text for a message, short enough for a gRPC header.
#[doc(hidden)]
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_unavailable_just_if_its_code_is() {
        for (reason, code) in [
            (Reason::NoMajority, "UNAVAILABLE"),
            (Reason::Unreachable, "UNAVAILABLE"),
            (Reason::OutcomeUnknown, "UNAVAILABLE"),
            (Reason::StaleRoute, "UNAVAILABLE"),
            (Reason::Contended, "ABORTED"),
            (Reason::Overloaded, "RESOURCE_EXHAUSTED"),
            (Reason::WrongCluster, "FAILED_PRECONDITION"),
        ] {
            assert_eq!(reason.code(), code);
            assert_eq!(reason.is_unavailable(), code == "UNAVAILABLE");
        }
    }
}
