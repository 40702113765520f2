//! Users' functions, as the catalog stores them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result, Type, Value, excerpt, limits};

/// A WebAssembly module that exports a function of this name.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Lower-case ASCII letters, digits and `_`, with no digit first.
    pub name: String,
    pub arguments: Vec<Type>,
    pub returns: Type,
    /// In WebAssembly's binary or text format.
    pub module: Vec<u8>,
}

impl Function {
    /// Checks all but the module's contents.
    pub fn check(&self) -> Result<()> {
        super::check::name("function", &self.name)?;
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if !self.name.chars().all(is_plain) || self.name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(Error::invalid(format!(
                "{} is no name for a function; use a to z, digits and _, with no digit first",
                excerpt(&self.name)
            )));
        }
        if self.arguments.len() > limits::FUNCTION_ARGUMENTS {
            let most = limits::FUNCTION_ARGUMENTS;
            return Err(Error::limit(format!(
                "a function has at most {most} arguments"
            )));
        }
        if self.module.len() > limits::MODULE_BYTES {
            return Err(Error::limit(
                "the module is over the limit of 1 MiB; strip its debug information",
            ));
        }
        let allowed = [Type::Int, Type::Float, Type::Bool, Type::Text, Type::Bytes];
        let mut types = self.arguments.iter().chain([&self.returns]);
        match types.find(|it| !allowed.contains(it)) {
            Some(other) => Err(Error::invalid(format!(
                "a function takes and gives int, float, bool, text or bytes, not {other}"
            ))),
            None => Ok(()),
        }
    }

    /// As in `hits(int, int)`.
    pub fn signature(&self) -> String {
        let types: Vec<_> = self.arguments.iter().map(Type::to_string).collect();
        format!("{}({})", self.name, types.join(", "))
    }

    /// It tells this function from any other that has had its name.
    pub fn digest(&self) -> u64 {
        let header = format!("{} {}", self.signature(), self.returns);
        xxh3_64_with_seed(&self.module, xxh3_64_with_seed(header.as_bytes(), 0))
    }

    /// Fails unless it takes so many arguments.
    pub fn check_count(&self, given: usize) -> Result<()> {
        if given == self.arguments.len() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} takes {} arguments, not {given}",
            self.signature(),
            self.arguments.len()
        )))
    }

    /// Converts the arguments of a call to their types, where nothing is lost.
    pub fn coerce(&self, arguments: Vec<Value>) -> Result<Vec<Value>> {
        self.check_count(arguments.len())?;
        let typed = arguments.into_iter().zip(&self.arguments);
        typed.map(|(value, &ty)| value.coerce(ty)).collect()
    }
}
