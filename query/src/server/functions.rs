//! Creating a user's function, and one call of it outside any query.

use std::sync::Arc;

use withy_model::{Error, Function, Reason, Result, excerpt};
use withy_proto::{decode_all, v1};

use super::request::parse_request_id;
use crate::context::{QueryContext, cores};
use crate::functions::{FunctionSet, Program};
use crate::sql::is_built_in;

pub(super) async fn create(
    context: &Arc<QueryContext>,
    request: v1::CreateFunctionRequest,
) -> Result<()> {
    let id = parse_request_id(&request.request_id)?;
    let function = Function::try_from(request.function.unwrap_or_default())?;
    function.check()?;
    let program = Program::new(function);
    let own = context.clone();
    let checking = context.runtime.block(move || {
        let name = &program.function.name;
        if is_built_in(name, &own.state) {
            let message = format!("{name} means something in SQL already; choose another name");
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        program.check()?;
        Ok(program.function)
    });
    let function = checking.await?;
    context
        .node
        .definitions()
        .create_function(function, id)
        .await
}

pub(super) async fn call(
    context: &QueryContext,
    request: v1::CallRequest,
) -> Result<v1::CallResponse> {
    let find = |set: &FunctionSet| {
        let found = set.programs.get(&request.function);
        found
            .filter(|it| [0, it.digest].contains(&request.digest))
            .cloned()
    };
    // With no digest, only the latest catalog can tell which function has the name.
    let set = context.functions_for(|it| request.digest != 0 && find(it).is_some());
    let Some(program) = find(&*set.await?) else {
        let message = format!(
            "there is no function {}, or it was replaced",
            excerpt(&request.function)
        );
        return Err(Error::new(Reason::FunctionNotFound, message));
    };
    let arguments = program.function.coerce(decode_all(request.arguments)?)?;
    let _turn = context.calls.acquire().await;
    let result = context
        .runtime
        .block(move || program.call(&arguments))
        .await?;
    Ok(v1::CallResponse {
        result: Some(result.into()),
        room: cores() as u32,
    })
}
