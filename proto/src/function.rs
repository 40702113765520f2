//! Conversions of users' functions.

use withy_model::{Error, Function, Result, Type};

use crate::v1;

impl From<Function> for v1::Function {
    fn from(function: Function) -> Self {
        Self {
            digest: function.digest(),
            name: function.name,
            arguments: function.arguments.iter().map(Type::to_string).collect(),
            returns: function.returns.to_string(),
            module: function.module.into(),
        }
    }
}

impl TryFrom<v1::Function> for Function {
    type Error = Error;

    fn try_from(message: v1::Function) -> Result<Self> {
        let arguments = message.arguments.iter().map(|it| it.parse());
        Ok(Self {
            arguments: arguments.collect::<Result<_>>()?,
            returns: message.returns.parse()?,
            name: message.name,
            module: message.module.into(),
        })
    }
}
