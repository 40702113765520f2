//! Optional fields of replies, which protobuf spells as default values.

/// The API spells a missing name or remark as empty text.
pub(super) fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
