//! Users' functions, as pure edits of the cluster's state. No group needs them, so they make no catalog change.

use prost::Message;
use withy_model::{Error, Function, Reason, Result, excerpt, limits};
use withy_proto::store::ClusterState;

pub(crate) fn missing(name: &str) -> Error {
    let message = format!("there is no function {}", excerpt(name));
    Error::new(Reason::FunctionNotFound, message)
}

pub(crate) fn create(state: &mut ClusterState, function: Function) -> Result<()> {
    function.check()?;
    let name = function.name.clone();
    if state.functions.contains_key(&name) {
        let message = format!("there is already a function {name}; drop it first");
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    state.functions.insert(name, function.into());
    let bytes: usize = state.functions.values().map(Message::encoded_len).sum();
    if bytes > limits::ALL_MODULES_BYTES {
        return Err(Error::limit(
            "the cluster's functions are over the limit of 4 MiB together",
        ));
    }
    Ok(())
}

pub(crate) fn remove(state: &mut ClusterState, name: &str) -> Result<()> {
    let mut views = state.views.values();
    if let Some(view) = views.find(|view| view.functions.iter().any(|it| it == name)) {
        let message = format!(
            "view {} needs function {name}; drop the view first",
            view.name
        );
        return Err(Error::new(Reason::Refused, message));
    }
    let removed = state.functions.remove(name);
    removed.map(drop).ok_or_else(|| missing(name))
}
