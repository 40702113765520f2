//! The values in a query of the catalog, and their casts. Its only numbers are integers, and a value of
//! a type such as `regclass` is an oid, which has a name as its text.

use std::rc::Rc;

use withy_model::{Value, excerpt};
use withy_query::sessions::Datum;

use super::objects::{NAMESPACES, Objects, quoted};
use crate::failure::{Failure, Outcome, UNDEFINED_OBJECT, UNDEFINED_TABLE};
use crate::types::{Base, Ty, array, text};

/// A record is a list too. NULL sorts last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Val {
    Bool(bool),
    Int(i64),
    Text(Rc<str>),
    List(Row),
    Null,
}

pub(super) type Row = Rc<[Val]>;

macro_rules! val_from {
    ($($from:ty: |$it:ident| $val:expr;)*) => {
        $(impl From<$from> for Val {
            fn from($it: $from) -> Self {
                $val
            }
        })*
    };
}

val_from! {
    bool: |flag| Val::Bool(flag);
    i64: |int| Val::Int(int);
    usize: |count| Val::Int(count as i64);
    &str: |text| Val::Text(text.into());
    String: |text| Val::Text(text.into());
    &[i64]: |ints| Val::List(ints.iter().copied().map(Val::Int).collect());
    Datum: |datum| match datum {
        Datum::List(items) => Val::List(items.into_iter().map(Val::from).collect()),
        Datum::Duration { text, .. } => text.into(),
        Datum::Value(Value::Null) => Val::Null,
        Datum::Value(Value::Bool(flag)) => flag.into(),
        Datum::Value(Value::Int(int)) => int.into(),
        Datum::Value(other) => other.to_string().into(),
    };
}

impl<T: Into<Val>> From<Option<T>> for Val {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub(super) fn is_text(ty: Ty) -> bool {
    !ty.is_array
        && matches!(
            ty.base,
            Base::Text | Base::Varchar | Base::Bpchar | Base::Name | Base::Char | Base::Unknown
        )
}

/// The type in which a client gets a value of `ty`.
pub(super) fn sent_as(ty: Ty) -> Ty {
    match ty.base {
        Base::Regclass | Base::Regtype | Base::Regnamespace | Base::Regproc | Base::Unknown => Ty {
            base: Base::Text,
            ..ty
        },
        _ => ty,
    }
}

/// The oid that a name stands for.
pub(super) fn oid_named(name: &str, base: Base, objects: &Objects) -> Option<i64> {
    name.parse().ok().or_else(|| match base {
        Base::Regclass => objects.class_named(name).map(|it| it.oid),
        Base::Regtype => Ty::named(name).map(|it| it.oid().into()),
        _ => NAMESPACES
            .iter()
            .find(|it| it.1 == name.trim_matches('"'))
            .map(|it| it.0),
    })
}

fn name_of(oid: i64, base: Base, objects: &Objects) -> Option<String> {
    match base {
        Base::Regclass | Base::Regtype | Base::Regnamespace if oid == 0 => Some("-".to_owned()),
        Base::Regclass => objects.class(oid).map(|it| quoted(&it.name)),
        Base::Regtype => Ty::with_oid(oid.try_into().ok()?).map(|it| it.sql_name(-1)),
        Base::Regnamespace => NAMESPACES
            .iter()
            .find(|it| it.0 == oid)
            .map(|it| it.1.to_owned()),
        _ => None,
    }
}

impl Val {
    pub fn flag(&self) -> Option<bool> {
        if let Self::Bool(flag) = self {
            Some(*flag)
        } else {
            None
        }
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(int) = self {
            Some(*int)
        } else {
            None
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::List(items) = self {
            Some(items)
        } else {
            None
        }
    }

    /// As a value of [`sent_as`] its type.
    pub fn to_datum(&self, ty: Ty, objects: &Objects) -> Datum {
        Datum::Value(match self {
            Self::List(items) => {
                return Datum::List(items.iter().map(|it| it.to_datum(ty, objects)).collect());
            }
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Text(text) => Value::from(&**text),
            Self::Int(int) if sent_as(ty) == ty => Value::Int(*int),
            Self::Int(oid) => {
                Value::Text(name_of(*oid, ty.base, objects).unwrap_or_else(|| oid.to_string()))
            }
        })
    }

    pub fn cast(self, from: Ty, to: Ty, objects: &Objects) -> Outcome<Self> {
        let impossible = || {
            Failure::unsupported(format_args!(
                "in a query of the catalog, a cast from {} to {}",
                from.sql_name(-1),
                to.sql_name(-1)
            ))
        };
        Ok(match (self, to.base) {
            (same, _) if from == to || same == Self::Null => same,
            (Self::List(items), _) if to.is_array => {
                let item = |it: &Self| it.clone().cast(from.base.into(), to.base.into(), objects);
                Self::List(items.iter().map(item).collect::<Outcome<_>>()?)
            }
            (Self::Text(text), _) if to.is_array => {
                let items = array::split(&text)
                    .ok_or_else(impossible)?
                    .into_iter()
                    .map(Self::from);
                return Self::List(items.collect()).cast(Ty::array_of(Base::Text), to, objects);
            }
            _ if to.is_array => return Err(impossible()),
            (Self::Bool(flag), _) if is_text(to) => flag.to_string().into(),
            (any, _) if is_text(to) => text::format(&any.to_datum(from, objects), from)
                .into_owned()
                .into(),
            (Self::Text(name), Base::Regproc) => name.trim_start_matches("pg_catalog.").into(),
            (Self::Text(name), Base::Regclass | Base::Regtype | Base::Regnamespace) => {
                let sqlstate = if to.base == Base::Regclass {
                    UNDEFINED_TABLE
                } else {
                    UNDEFINED_OBJECT
                };
                let missing = || {
                    Failure::new(
                        sqlstate,
                        format!("there is no {} {}", to.sql_name(-1), excerpt(&name)),
                    )
                };
                oid_named(&name, to.base, objects)
                    .ok_or_else(missing)?
                    .into()
            }
            (
                Self::Text(text),
                Base::Bool | Base::Int2 | Base::Int4 | Base::Int8 | Base::Oid | Base::Json,
            ) => text::parse(&text, to)?.into(),
            (Self::Bool(flag), Base::Int4) => i64::from(flag).into(),
            (Self::Int(int), base) if base.facts().category == "N" => {
                text::fitting(int, base)?.into()
            }
            _ => return Err(impossible()),
        })
    }
}
