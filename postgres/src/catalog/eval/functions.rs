//! The functions that give one value.

use super::operators::{lower_bound, unify};
use super::{Env, Typed};
use crate::catalog::Facts;
use crate::catalog::objects::{DATABASE, Kind, OWNER, quoted};
use crate::catalog::values::{Val, oid_named};
use crate::failure::{Failure, Outcome, UNDEFINED_FUNCTION};
use crate::types::Base::{self, *};
use crate::types::Ty;

/// `None` is NULL.
type Body = fn(&Facts, &[Val]) -> Option<Val>;

fn class_of<'a>(facts: &'a Facts, arguments: &[Val]) -> Option<&'a crate::catalog::objects::Class> {
    facts.objects.class(arguments[0].int()?)
}

fn format_type(_: &Facts, arguments: &[Val]) -> Option<Val> {
    let ty = Ty::with_oid(arguments[0].int()?.try_into().ok()?);
    Some(
        ty.map_or("???".to_owned(), |it| {
            it.sql_name(arguments[1].int().unwrap_or(-1))
        })
        .into(),
    )
}

/// The whole definition, or with a number above 0 that column.
fn index_definition(facts: &Facts, arguments: &[Val]) -> Option<Val> {
    let class = class_of(facts, arguments)?;
    Some(match arguments.get(1).and_then(Val::int) {
        Some(number @ 1..) => class
            .column_text(number as usize - 1)
            .unwrap_or_default()
            .into(),
        _ => facts.objects.index_definition(class).into(),
    })
}

fn view_definition(facts: &Facts, arguments: &[Val]) -> Option<Val> {
    let Kind::View(query) = &class_of(facts, arguments)?.kind else {
        return None;
    };
    Some(format!(" {query};").into())
}

fn table_bytes(facts: &Facts, arguments: &[Val]) -> Option<Val> {
    Some(Val::Int(
        if let Kind::Table { bytes, .. } = class_of(facts, arguments)?.kind {
            bytes as i64
        } else {
            0
        },
    ))
}

fn pretty_size(_: &Facts, arguments: &[Val]) -> Option<Val> {
    let bytes = arguments[0].int()?;
    let units = ["bytes", "kB", "MB", "GB", "TB"]
        .into_iter()
        .zip((0..).step_by(10));
    let mut rounded =
        units.map(|(unit, shift)| (bytes.saturating_add((1 << shift) >> 1) >> shift, unit));
    rounded
        .find(|(count, unit)| *count < 10_240 || *unit == "TB")
        .map(|(count, unit)| format!("{count} {unit}").into())
}

fn substring(_: &Facts, arguments: &[Val]) -> Option<Val> {
    let start = arguments[1].int()?;
    let end = arguments.get(2).map_or(Some(i64::MAX), |count| {
        Some(start.saturating_add(count.int()?))
    })?;
    let numbered = arguments[0].text()?.chars().zip(1..);
    Some(
        numbered
            .filter(|it| (start..end).contains(&it.1))
            .map(|it| it.0)
            .collect::<String>()
            .into(),
    )
}

fn json_object(_: &Facts, arguments: &[Val]) -> Option<Val> {
    let json = |value: &Val| match value {
        Val::Bool(flag) => serde_json::Value::from(*flag),
        Val::Int(int) => (*int).into(),
        other => other.text().into(),
    };
    let fields = arguments
        .chunks(2)
        .map(|pair| Some((pair[0].text()?.to_owned(), json(pair.get(1)?))));
    Some(
        serde_json::Value::Object(fields.collect::<Option<_>>()?)
            .to_string()
            .into(),
    )
}

/// The types of the arguments that a function must have, that of its result, and its body. It may be given
/// more arguments.
#[rustfmt::skip]
fn plain(name: &str) -> Option<(&'static [Base], Base, Body)> {
    Some(match name {
        "version" => (&[], Text, |facts, _| Some(format!("PostgreSQL {}", facts.caller.borrow().settings.get("server_version").ok()?.1).into())),
        "current_database" | "current_catalog" => (&[], Name, |_, _| Some(DATABASE.into())),
        "current_schema" => (&[], Name, |_, _| Some("public".into())),
        "current_user" | "session_user" | "current_role" | "user" => (&[], Name, |facts, _| Some(facts.caller.borrow().user.as_str().into())),
        "pg_backend_pid" => (&[], Int4, |facts, _| Some(Val::Int(facts.caller.borrow().process.into()))),
        "pg_is_in_recovery" => (&[], Bool, |_, _| Some(false.into())),
        "pg_my_temp_schema" => (&[], Oid, |_, _| Some(Val::Int(0))),
        // A connection has no such locks.
        "pg_advisory_unlock_all" => (&[], Text, |_, _| Some("".into())),
        "pg_get_userbyid" => (&[Oid], Name, |_, _| Some(OWNER.into())),
        "pg_encoding_to_char" => (&[Int4], Name, |_, it| Some(if it[0].int()? == 6 { "UTF8" } else { "" }.into())),
        "pg_table_is_visible" => (&[Oid], Bool, |facts, it| class_of(facts, it).map(|_| true.into())),
        "pg_type_is_visible" | "pg_function_is_visible" | "pg_collation_is_visible" => (&[Oid], Bool, |_, _| Some(true.into())),
        "pg_relation_is_publishable" => (&[Regclass], Bool, |_, _| Some(false.into())),
        // withy has no comments, no sequences apart from their columns, and none of the rest.
        "obj_description" | "col_description" | "shobj_description" | "pg_get_serial_sequence" | "pg_get_partkeydef"
        | "pg_get_statisticsobjdef_columns" | "pg_get_ruledef" | "pg_get_triggerdef" | "pg_tablespace_location" => (&[], Text, |_, _| None),
        "format_type" => (&[Oid, Int4], Text, format_type),
        "pg_get_expr" => (&[Text, Oid], Text, |_, it| Some(it[0].clone())),
        "pg_get_indexdef" => (&[Oid], Text, index_definition),
        "pg_get_constraintdef" => (&[Oid], Text, |facts, it| Some(facts.objects.constraint(it[0].int()?)?.definition.as_str().into())),
        "pg_get_viewdef" => (&[Regclass], Text, view_definition),
        "pg_table_size" | "pg_relation_size" | "pg_total_relation_size" => (&[Regclass], Int8, table_bytes),
        "pg_size_pretty" => (&[Int8], Text, pretty_size),
        "to_regclass" => (&[Text], Regclass, |facts, it| oid_named(it[0].text()?, Regclass, &facts.objects).map(Val::Int)),
        "to_regtype" => (&[Text], Regtype, |facts, it| oid_named(it[0].text()?, Regtype, &facts.objects).map(Val::Int)),
        "quote_ident" => (&[Text], Text, |_, it| Some(quoted(it[0].text()?).into())),
        "lower" => (&[Text], Text, |_, it| Some(it[0].text()?.to_lowercase().into())),
        "upper" => (&[Text], Text, |_, it| Some(it[0].text()?.to_uppercase().into())),
        "length" => (&[Text], Int4, |_, it| Some(it[0].text()?.chars().count().into())),
        "substr" => (&[Text, Int4], Text, substring),
        "btrim" => (&[Text], Text, |_, it| {
            let cut = it.get(1).map_or(Some(" "), Val::text)?;
            Some(it[0].text()?.trim_matches(|character| cut.contains(character)).into())
        }),
        "json_build_object" => (&[], Json, json_object),
        _ => return None,
    })
}

/// Those whose result can be far longer than their arguments. They pay for it first.
fn growing(env: &mut Env, name: &str, arguments: &[Val]) -> Outcome<Val> {
    Ok(match (name, arguments) {
        ("replace", [Val::Text(text), Val::Text(old), Val::Text(new)]) => {
            env.spend(text.len().saturating_mul(1 + new.len()))?;
            if old.is_empty() {
                text.to_string()
            } else {
                text.replace(&**old, new)
            }
            .into()
        }
        (_, [Val::List(items), Val::Text(separator)]) => {
            let texts = Vec::from_iter(items.iter().filter_map(Val::text));
            env.spend(texts.iter().map(|it| it.len() + separator.len()).sum())?;
            texts.join(separator).into()
        }
        _ => Val::Null,
    })
}

fn setting(env: &mut Env, arguments: &[Val]) -> Outcome<Val> {
    let settings = &mut env.facts.caller.borrow_mut().settings;
    let Some(name) = arguments[0].text() else {
        return Ok(Val::Null);
    };
    if let [_, value, is_local] = arguments {
        settings.set(name, value.text(), is_local.flag() == Some(true))?;
    }
    match settings.get(name) {
        Err(_) if arguments.get(1) == Some(&true.into()) => Ok(Val::Null),
        found => Ok(found?.1.into()),
    }
}

fn with(
    ty: impl Into<Ty>,
    arguments: Vec<Typed>,
    body: impl Fn(&mut Env, &[Val]) -> Outcome<Val> + 'static,
) -> Typed {
    Typed::new(ty, move |env| {
        let values = env.all(&arguments)?;
        body(env, &values)
    })
}

fn typed_as(arguments: Vec<Typed>, types: &[Base]) -> Vec<Typed> {
    let mut types = types.iter();
    let typed = |it: Typed| match types.next() {
        Some(&ty) if it.is_unknown() || ty == Regclass => it.cast(ty.into()),
        _ => it,
    };
    arguments.into_iter().map(typed).collect()
}

pub(super) fn call(name: &str, mut arguments: Vec<Typed>) -> Outcome<Typed> {
    let first = arguments.first().map_or(Unknown.into(), |it| it.ty);
    let count = |list: &Val| {
        list.items()
            .map(<[_]>::len)
            .filter(|&it| it > 0)
            .map(|it| it as i64)
    };
    let called = match (name, arguments.len()) {
        ("coalesce", 1..) => {
            let (arguments, ty) = unify(arguments);
            with(ty, arguments, |_, it| {
                Ok(it.iter().find(|it| **it != Val::Null).cloned().into())
            })
        }
        ("nullif", 2) => {
            let (arguments, ty) = unify(arguments);
            with(ty, arguments, |_, it| {
                Ok((it[0] != it[1]).then(|| it[0].clone()).into())
            })
        }
        ("current_setting", 1 | 2) => with(Text, typed_as(arguments, &[Text, Bool]), setting),
        ("set_config", 3) => with(Text, typed_as(arguments, &[Text, Text, Bool]), setting),
        ("current_schemas", 1) => with(Ty::array_of(Name), arguments, |_, it| {
            let implicit = (it[0] == true.into()).then_some("pg_catalog");
            Ok(Val::List(
                implicit
                    .into_iter()
                    .chain(["public"])
                    .map(Val::from)
                    .collect(),
            ))
        }),
        ("array_length", 2) => with(Int4, arguments, move |_, it| Ok(count(&it[0]).into())),
        ("array_lower", 2) => with(Int4, arguments, move |_, it| {
            Ok(count(&it[0]).map(|_| lower_bound(first)).into())
        }),
        ("array_upper", 2) => with(Int4, arguments, move |_, it| {
            Ok(count(&it[0]).map(|it| it - 1 + lower_bound(first)).into())
        }),
        ("array_to_string", 2) => {
            arguments[0] = arguments[0].clone().cast(Ty::array_of(Text));
            with(Text, arguments, |env, it| {
                growing(env, "array_to_string", it)
            })
        }
        ("replace", 3) => with(Text, arguments, |env, it| growing(env, "replace", it)),
        (_, given) => {
            let missing = || {
                Failure::new(
                    UNDEFINED_FUNCTION,
                    format!(
                        "there is no function {name} with {given} arguments for a query of the catalog"
                    ),
                )
            };
            let (types, result, body) = plain(name)
                .filter(|it| it.0.len() <= given)
                .ok_or_else(missing)?;
            with(result, typed_as(arguments, types), move |env, it| {
                let value = Val::from(body(&env.facts, it));
                env.spend(value.text().map_or(0, str::len))?;
                Ok(value)
            })
        }
    };
    Ok(called.named(name))
}
