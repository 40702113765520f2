//! Evaluates a row-at-a-time function over a batch, with bounds on the size of its output.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, ListBuilder, StringArray,
    StringBuilder,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use regex::Regex;
use withy_model::Error;

use super::regex_flags::Flags;
use super::regex_translator::compile;
use crate::errors::to_datafusion;
use crate::work_limits::{batch_text_bytes, check_cancelled};

const VALUE_LIMIT_MIB: usize = 64;
/// Arguments of this size may take long, so each row of them checks for a cancellation.
pub(super) const LONG_BYTES: usize = 1 << 10;
/// How many shorter rows pass between two such checks.
const ROWS_PER_CHECK: usize = 128;
const CACHED_REGEXES: usize = 16;

pub(super) type Run = for<'a> fn(&Row<'a>) -> Result<Value<'a>>;

/// The result for one row, which may borrow from the arguments.
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Option<&'a str>>),
}

impl Value<'_> {
    pub fn count(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    fn size_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(items) => items.iter().flatten().map(|item| item.len()).sum(),
            _ => 0,
        }
    }
}

/// One argument. A constant is an array of one row, so that it is not copied for each row.
struct Column<'a> {
    texts: Option<&'a StringArray>,
    bytes: Option<&'a BinaryArray>,
    ints: Option<&'a Int64Array>,
    nulls: Option<&'a NullBuffer>,
    is_constant: bool,
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Self {
        Self {
            texts: array.as_string_opt::<i32>(),
            bytes: array.as_binary_opt::<i32>(),
            ints: array.as_primitive_opt::<Int64Type>(),
            nulls: array.nulls(),
            is_constant: array.len() == 1,
        }
    }
}

struct Compiled<'a> {
    pattern: &'a str,
    flags: Flags,
    regex: Rc<Regex>,
}

/// A cursor over the arguments of a call, which are numbered from 0. The accessors that return no
/// `Option` give an empty value or 0 for an argument that is NULL or was left out.
pub(super) struct Row<'a> {
    columns: Vec<Column<'a>>,
    index: usize,
    compiled: RefCell<Vec<Compiled<'a>>>,
}

impl<'a> Row<'a> {
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The argument's column and this row's index in it, unless the value is NULL or was left out.
    fn find(&self, argument: usize) -> Option<(&Column<'a>, usize)> {
        let column = self.columns.get(argument)?;
        let index = if column.is_constant { 0 } else { self.index };
        column
            .nulls
            .is_none_or(|nulls| nulls.is_valid(index))
            .then_some((column, index))
    }

    pub fn optional_text(&self, argument: usize) -> Option<&'a str> {
        let (column, index) = self.find(argument)?;
        Some(column.texts?.value(index))
    }

    pub fn optional_int(&self, argument: usize) -> Option<i64> {
        let (column, index) = self.find(argument)?;
        Some(column.ints?.value(index))
    }

    pub fn text(&self, argument: usize) -> &'a str {
        self.optional_text(argument).unwrap_or_default()
    }

    pub fn int(&self, argument: usize) -> i64 {
        self.optional_int(argument).unwrap_or_default()
    }

    pub fn bytes(&self, argument: usize) -> &'a [u8] {
        let Some((column, index)) = self.find(argument) else {
            return &[];
        };
        column
            .bytes
            .map(|bytes| bytes.value(index))
            .unwrap_or_default()
    }

    /// Compiles the argument as a regular expression. The rows of a batch share a small cache.
    pub fn regex(&self, argument: usize, flags: Flags) -> Result<Rc<Regex>> {
        let pattern = self.text(argument);
        let mut compiled = self.compiled.borrow_mut();
        if let Some(found) = compiled
            .iter()
            .find(|it| it.pattern == pattern && it.flags == flags)
        {
            return Ok(Rc::clone(&found.regex));
        }
        check_cancelled()?;
        let regex = Rc::new(compile(pattern, flags)?);
        compiled.truncate(CACHED_REGEXES - 1);
        compiled.push(Compiled {
            pattern,
            flags,
            regex: Rc::clone(&regex),
        });
        Ok(regex)
    }
}

/// What a NULL argument does, in the terms of PostgreSQL's CREATE FUNCTION.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NullInput {
    /// The result is NULL, and the function is not called.
    Strict,
    CalledOnNull,
}

/// Calls `run` for each row. Each argument must be text, bytes or a 64-bit integer. If all are
/// constants, the result has one row.
pub(super) fn evaluate(
    arguments: &[ColumnarValue],
    returns: &DataType,
    nulls: NullInput,
    run: Run,
) -> Result<ColumnarValue> {
    let mut row_count = 1;
    let mut arrays = Vec::new();
    for argument in arguments {
        match argument {
            ColumnarValue::Scalar(constant) => arrays.push(constant.to_array()?),
            ColumnarValue::Array(array) => {
                row_count = array.len();
                arrays.push(Arc::clone(array));
            }
        }
    }
    let mut row = Row {
        columns: arrays.iter().map(Column::new).collect(),
        index: 0,
        compiled: RefCell::default(),
    };
    let mut values = Vec::with_capacity(row_count);
    let mut total_bytes = 0;
    let limit_bytes = batch_text_bytes();
    let mean_bytes = |array: &ArrayRef| array.get_buffer_memory_size() / array.len().max(1);
    let is_long = arrays.iter().any(|array| mean_bytes(array) >= LONG_BYTES);
    for index in 0..row_count {
        row.index = index;
        let is_null = nulls == NullInput::Strict
            && (0..row.width()).any(|argument| row.find(argument).is_none());
        let value = if is_null { Value::Null } else { run(&row)? };
        total_bytes += value.size_bytes();
        if is_long || index % ROWS_PER_CHECK == 0 {
            check_cancelled()?;
        }
        if total_bytes > limit_bytes {
            let limit_mib = limit_bytes >> 20;
            let message = format!(
                "a function may make at most {limit_mib} MiB of text for one batch of rows"
            );
            return Err(to_datafusion(Error::limit(message)));
        }
        values.push(value);
    }
    // A function that was cancelled within a row may have returned what it had so far.
    check_cancelled()?;
    Ok(ColumnarValue::Array(array_of(values, returns)))
}

fn array_of(values: Vec<Value<'_>>, ty: &DataType) -> ArrayRef {
    let values = values.into_iter();
    match ty {
        DataType::Boolean => {
            let bools = values.map(|value| match value {
                Value::Bool(it) => Some(it),
                _ => None,
            });
            Arc::new(bools.collect::<BooleanArray>())
        }
        DataType::Int64 => {
            let ints = values.map(|value| match value {
                Value::Int(it) => Some(it),
                _ => None,
            });
            Arc::new(ints.collect::<Int64Array>())
        }
        DataType::Binary => {
            let bytes = values.map(|value| match value {
                Value::Bytes(it) => Some(it),
                _ => None,
            });
            Arc::new(bytes.collect::<BinaryArray>())
        }
        DataType::List(_) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            for value in values {
                let list = match value {
                    Value::List(it) => Some(it),
                    _ => None,
                };
                lists.append_option(list);
            }
            Arc::new(lists.finish())
        }
        _ => {
            let texts = values.map(|value| match value {
                Value::Text(it) => Some(it),
                _ => None,
            });
            Arc::new(texts.collect::<StringArray>())
        }
    }
}

/// Enforces the limit on one value. A function whose result can be far longer than its arguments
/// calls this before it allocates.
pub(super) fn check_size(size_bytes: usize) -> Result<()> {
    if size_bytes > VALUE_LIMIT_MIB << 20 {
        return Err(to_datafusion(Error::limit(format!(
            "a function may make text of at most {VALUE_LIMIT_MIB} MiB"
        ))));
    }
    Ok(())
}

/// Appends `more`, within the limit of [`check_size`].
pub(super) fn append(text: &mut String, more: &str) -> Result<()> {
    check_size(text.len() + more.len())?;
    text.push_str(more);
    Ok(())
}

/// Converts a count from SQL, and takes a negative one as 0.
pub(super) fn non_negative(count: i64) -> usize {
    usize::try_from(count.max(0)).unwrap_or(usize::MAX)
}
