//! Users' functions as a manifest stores them.

use serde::{Deserialize, Serialize};
use withy_model::{Error, Function, Result, Type, Value};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFunction {
    pub name: String,
    arguments: Vec<String>,
    returns: String,
    /// In base64.
    module: String,
}

impl SavedFunction {
    pub fn new(function: Function) -> Self {
        Self {
            name: function.name,
            arguments: function.arguments.iter().map(Type::to_string).collect(),
            returns: function.returns.to_string(),
            module: Value::Bytes(function.module).to_string(),
        }
    }

    pub fn definition(&self) -> Result<Function> {
        let Value::Bytes(module) = Value::parse(&self.module, Type::Bytes)? else {
            return Err(Error::internal("base64 was not read as bytes"));
        };
        Ok(Function {
            name: self.name.clone(),
            arguments: self
                .arguments
                .iter()
                .map(|it| it.parse())
                .collect::<Result<_>>()?,
            returns: self.returns.parse()?,
            module,
        })
    }
}
