//! The list of nodes that `withy status` and `withy node list` print.

use std::io;

use bytesize::ByteSize;
use serde_json::json;
use withy_client::NodeStatus;

use crate::output::Output;

/// JSON has every field; the other forms show those in `names`.
pub fn print(nodes: &[NodeStatus], names: &[&str], output: Output) -> io::Result<()> {
    let rows = nodes.iter().map(|node| {
        let mut fields = json!(node);
        if output == Output::Table {
            fields["bytes"] = ByteSize(node.bytes).to_string().into();
            fields["zone"] = node.zone.as_deref().unwrap_or_default().into();
        }
        fields
    });
    output.list(names, rows)
}
