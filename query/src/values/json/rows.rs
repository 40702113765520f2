//! A function of JSON as DataFusion calls it: a row at a time, with its constant arguments parsed once.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Int64Builder, ListBuilder,
    StringBuilder,
};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::plan_err;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use withy_model::json::{Path, Tree, parse_path};
use withy_model::{Error, Result, Type};

use crate::errors::to_datafusion;
use crate::types::type_mark;

/// The most that the results of one batch may take.
const BATCH_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Takes {
    Json,
    /// JSON that is wanted as a tree.
    Tree,
    Text,
    /// Text or an integer.
    Key,
    /// An array of text.
    Path,
    Bool,
    /// Any number of values of any type, which coercion makes JSON. Only here is a NULL passed on.
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gives {
    Json,
    Text,
    Bool,
    Int,
    Texts,
    Bytes,
}

pub(super) enum Argument<'a> {
    Null,
    Text(&'a str),
    Int(i64),
    Bool(bool),
    Path(Vec<Option<String>>),
    Tree(Tree<'a>),
}

pub(super) enum Cell<'a> {
    Text(Option<Cow<'a, str>>),
    Bool(bool),
    Int(i64),
    Texts(Vec<Option<Cow<'a, str>>>),
    Bytes(Vec<u8>),
}

pub(super) type Run = for<'a> fn(&[Argument<'a>]) -> Result<Cell<'a>>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Definition {
    pub name: &'static str,
    /// A last [`Takes::Bool`] may be left out.
    pub takes: &'static [Takes],
    pub gives: Gives,
    pub run: Run,
}

impl<'a> Argument<'a> {
    fn of(array: &'a dyn Array, row: usize, takes: Takes) -> Result<Self> {
        Ok(match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Utf8 => {
                let text = array.as_string::<i32>().value(row);
                match takes {
                    Takes::Path => Self::Path(parse_path(text)?),
                    Takes::Tree => Self::Tree(Tree::parse(text)?),
                    _ => Self::Text(text),
                }
            }
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Null => Self::Null,
            other => {
                return Err(Error::internal(format!(
                    "a function of JSON was given {other}"
                )));
            }
        })
    }

    /// NULL is JSON's null.
    pub fn text(&self) -> &'a str {
        if let Self::Text(text) = self {
            text
        } else {
            "null"
        }
    }

    pub fn path(&self) -> &Path {
        if let Self::Path(path) = self {
            path
        } else {
            &[]
        }
    }
}

impl Definition {
    /// What the argument at this place must be.
    pub fn parameter(&self, place: usize) -> Option<Takes> {
        if self.takes == [Takes::Values] {
            Some(Takes::Values)
        } else {
            self.takes.get(place).copied()
        }
    }

    pub fn function(self) -> ScalarUDF {
        let any = TypeSignature::OneOf(vec![TypeSignature::Nullary, TypeSignature::VariadicAny]);
        ScalarUDF::new_from_impl(Function {
            definition: self,
            signature: Signature::new(any, Volatility::Immutable),
        })
    }

    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function
            .inner()
            .downcast_ref::<Function>()
            .map(|it| it.definition)
    }

    /// `arrays` have one row, or else `rows`.
    fn evaluate(&self, arrays: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let read = |place: usize, row: usize| {
            Argument::of(
                &arrays[place],
                row,
                self.parameter(place).unwrap_or(Takes::Text),
            )
        };
        let is_strict = self.takes != [Takes::Values];
        let mut arguments = Vec::new();
        let mut results = Results::default();
        for row in 0..rows {
            for (place, array) in arrays.iter().enumerate() {
                if row == 0 {
                    arguments.push(read(place, 0)?);
                } else if array.len() > 1 {
                    arguments[place] = read(place, row)?;
                }
            }
            let is_null = is_strict && arguments.iter().any(|it| matches!(it, Argument::Null));
            let cell = if is_null {
                Cell::Text(None)
            } else {
                (self.run)(&arguments)?
            };
            results.push(cell, self.gives)?;
        }
        Ok(results.finish(self.gives))
    }
}

/// Only the builder of the function's type is used.
#[derive(Default)]
struct Results {
    text: StringBuilder,
    bools: BooleanBuilder,
    ints: Int64Builder,
    lists: ListBuilder<StringBuilder>,
    bytes: BinaryBuilder,
}

impl Results {
    fn push(&mut self, cell: Cell<'_>, gives: Gives) -> Result<()> {
        match (cell, gives) {
            (Cell::Text(text), Gives::Json | Gives::Text) => self.text.append_option(text),
            (Cell::Bool(flag), _) => self.bools.append_value(flag),
            (Cell::Int(int), _) => self.ints.append_value(int),
            (Cell::Texts(texts), _) => self.lists.append_value(texts),
            (Cell::Bytes(bytes), _) => self.bytes.append_value(bytes),
            (Cell::Text(_), Gives::Bool) => self.bools.append_null(),
            (Cell::Text(_), Gives::Int) => self.ints.append_null(),
            (Cell::Text(_), Gives::Texts) => self.lists.append_null(),
            (Cell::Text(_), Gives::Bytes) => self.bytes.append_null(),
        }
        let held = [
            self.text.values_slice(),
            self.bytes.values_slice(),
            self.lists.values_ref().values_slice(),
        ];
        if held.iter().any(|it| it.len() > BATCH_BYTES) {
            return Err(Error::limit(
                "the JSON of one batch of rows is over the limit of 1 GiB",
            ));
        }
        Ok(())
    }

    fn finish(mut self, gives: Gives) -> ArrayRef {
        match gives {
            Gives::Json | Gives::Text => Arc::new(self.text.finish()),
            Gives::Bool => Arc::new(self.bools.finish()),
            Gives::Int => Arc::new(self.ints.finish()),
            Gives::Texts => Arc::new(self.lists.finish()),
            Gives::Bytes => Arc::new(self.bytes.finish()),
        }
    }
}

#[derive(Debug)]
struct Function {
    definition: Definition,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.definition.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> datafusion::error::Result<DataType> {
        let Definition {
            name, takes, gives, ..
        } = self.definition;
        let least = takes.len() - usize::from(takes.last() == Some(&Takes::Bool));
        if takes != [Takes::Values] && !(least..=takes.len()).contains(&types.len()) {
            return plan_err!("there is no function {name} of {} arguments", types.len());
        }
        Ok(match gives {
            Gives::Json | Gives::Text => DataType::Utf8,
            Gives::Bool => DataType::Boolean,
            Gives::Int => DataType::Int64,
            Gives::Texts => DataType::new_list(DataType::Utf8, true),
            Gives::Bytes => DataType::Binary,
        })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> datafusion::error::Result<FieldRef> {
        let types = Vec::from_iter(call.arg_fields.iter().map(|it| it.data_type().clone()));
        let ty = if self.definition.gives == Gives::Json {
            Type::Json
        } else {
            Type::Text
        };
        Ok(Arc::new(
            Field::new(self.name(), self.return_type(&types)?, true).with_metadata(type_mark(ty)),
        ))
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let arrays = call.args.iter().map(|argument| match argument {
            ColumnarValue::Array(array) => Ok(array.clone()),
            ColumnarValue::Scalar(value) => value.to_array(),
        });
        let arrays = arrays.collect::<datafusion::error::Result<Vec<_>>>()?;
        self.definition
            .evaluate(&arrays, call.number_rows)
            .map(ColumnarValue::Array)
            .map_err(to_datafusion)
    }
}
