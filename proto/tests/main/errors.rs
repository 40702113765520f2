//! An error keeps its reason and gets its canonical code, as a status and as one failure of a
//! batch.

use tonic::{Code, Status};
use withy_model::{Error, GroupId, NodeId, Reason};
use withy_proto::{error_of, stale_route, stale_route_hint, status_of, v1};

#[test]
fn reasons_round_trip_with_their_codes() {
    for (name, code) in [
        ("ROW_NOT_FOUND", Code::NotFound),
        ("TABLE_NOT_FOUND", Code::NotFound),
        ("ALREADY_EXISTS", Code::AlreadyExists),
        ("CONDITION_FAILED", Code::FailedPrecondition),
        ("UNIQUE_VIOLATION", Code::AlreadyExists),
        ("INVALID_ARGUMENT", Code::InvalidArgument),
        ("COLUMN_NOT_FOUND", Code::InvalidArgument),
        ("LIMIT_EXCEEDED", Code::InvalidArgument),
        ("OVERFLOW", Code::OutOfRange),
        ("NO_MAJORITY", Code::Unavailable),
        ("UNREACHABLE", Code::Unavailable),
        ("OUTCOME_UNKNOWN", Code::Unavailable),
        ("STALE_ROUTE", Code::Unavailable),
        ("OVERLOADED", Code::ResourceExhausted),
        ("DISK_FULL", Code::ResourceExhausted),
        ("WRONG_CLUSTER", Code::FailedPrecondition),
        ("NODE_REMOVED", Code::FailedPrecondition),
        ("INTERNAL", Code::Internal),
    ] {
        let error = Error::new(Reason::from_name(name).unwrap(), "für dich");
        let status = status_of(error.clone());
        let failure = v1::Failure::from(error.clone());
        assert_eq!(
            (
                status.code(),
                Code::from(failure.code),
                failure.reason.as_str()
            ),
            (code, code, name)
        );
        assert_eq!(error_of(&status), Some(error.clone()));
        assert_eq!(Error::from(failure), error);
    }
}

#[test]
fn a_status_of_the_transport_is_no_error_of_a_node() {
    assert_eq!(error_of(&Status::unavailable("connection reset")), None);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    assert_eq!(
        status_of(Error::invalid("€".repeat(5_000))).message(),
        "€".repeat(333)
    );
}

#[test]
fn a_stale_route_names_the_leader_if_it_is_known() {
    let status = stale_route(GroupId(4), Some(NodeId(2)));
    assert_eq!(error_of(&status).unwrap().reason, Reason::StaleRoute);
    assert_eq!(stale_route_hint(&status), Some((GroupId(4), NodeId(2))));
    assert_eq!(stale_route_hint(&stale_route(GroupId(4), None)), None);
}
