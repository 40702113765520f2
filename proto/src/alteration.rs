//! Conversions of changes to tables, of what those leave in a definition, and of views.

use withy_model::{
    Alteration, Column, DroppedColumn, Error, Lineage, Result, Stage, TableId, Type, View,
    ViewField, ViewSource,
};

use crate::v1::alteration::{Key, Kind, RenameColumn};
use crate::v1::{lineage, view};
use crate::{decode_all, encode_all, v1};

fn unless_empty(name: String) -> Option<String> {
    Some(name).filter(|it| !it.is_empty())
}

impl From<Alteration> for v1::Alteration {
    fn from(alteration: Alteration) -> Self {
        let kind = match alteration {
            Alteration::Rename(name) => Kind::Rename(name),
            Alteration::AddColumn(column) => Kind::AddColumn(column.into()),
            Alteration::DropColumn(name) => Kind::DropColumn(name),
            Alteration::RenameColumn { column, name } => {
                Kind::RenameColumn(RenameColumn { column, name })
            }
            Alteration::SetDefault { column, default } => {
                let mut column = Column::new(column, Type::Text);
                column.default = default;
                Kind::SetDefault(v1::Column {
                    r#type: String::new(),
                    ..column.into()
                })
            }
            Alteration::DropNotNull(name) => Kind::DropNotNull(name),
            Alteration::DropCheck(name) => Kind::DropCheck(name),
            Alteration::SetNotNull(name) => Kind::SetNotNull(name),
            Alteration::AddCheck(check) => Kind::AddCheck(check.into()),
            Alteration::SetType(column) => Kind::SetType(column.into()),
            Alteration::SetKey(columns) => Kind::SetKey(Key { columns }),
            Alteration::SetPartitioning(wanted) => Kind::SetPartitioning(wanted.into()),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<v1::Alteration> for Alteration {
    type Error = Error;

    fn try_from(message: v1::Alteration) -> Result<Self> {
        let kind = message.kind;
        Ok(
            match kind.ok_or_else(|| Error::invalid("an alteration has no kind"))? {
                Kind::Rename(name) => Self::Rename(name),
                Kind::AddColumn(column) => Self::AddColumn(column.try_into()?),
                Kind::DropColumn(name) => Self::DropColumn(name),
                Kind::RenameColumn(RenameColumn { column, name }) => {
                    Self::RenameColumn { column, name }
                }
                Kind::SetDefault(mut column) => {
                    if !column.r#type.is_empty() || column.not_null || column.max_chars.is_some() {
                        return Err(Error::invalid(
                            "set_default takes only a name and a default",
                        ));
                    }
                    column.r#type = Type::Text.to_string();
                    let Column { name, default, .. } = column.try_into()?;
                    Self::SetDefault {
                        column: name,
                        default,
                    }
                }
                Kind::DropNotNull(name) => Self::DropNotNull(name),
                Kind::DropCheck(name) => Self::DropCheck(name),
                Kind::SetNotNull(name) => Self::SetNotNull(name),
                Kind::AddCheck(check) => Self::AddCheck(check.into()),
                Kind::SetType(column) if column.not_null || column.default.is_some() => {
                    return Err(Error::invalid("set_type takes only a name and a type"));
                }
                Kind::SetType(column) => Self::SetType(column.try_into()?),
                Kind::SetKey(key) => Self::SetKey(key.columns),
                Kind::SetPartitioning(layout) => Self::SetPartitioning(layout.try_into()?),
            },
        )
    }
}

impl From<Lineage> for v1::Lineage {
    fn from(lineage: Lineage) -> Self {
        let dropped = lineage
            .dropped
            .into_iter()
            .map(|it| lineage::DroppedColumn {
                position: it.position as u32,
                r#type: it.ty.to_string(),
                added_version: it.added_version.unwrap_or(0),
            });
        let former = lineage.former_columns.into_iter();
        let former = former.map(|(name, renamed_to)| lineage::FormerColumn {
            name,
            renamed_to: renamed_to.unwrap_or_default(),
        });
        let stage = match lineage.stage {
            Stage::Live => lineage::Stage::Live,
            Stage::Followed => lineage::Stage::Followed,
            Stage::Frozen => lineage::Stage::Frozen,
            Stage::Retired => lineage::Stage::Retired,
            Stage::Shadow => lineage::Stage::Shadow,
        };
        Self {
            origin: lineage.origin.unwrap_or_default().0,
            key_version: lineage.key_version,
            copied_as: lineage.copied_as.unwrap_or_default().0,
            changed_at: lineage.changed_at,
            copied_at: lineage.copied_at,
            dropped: dropped.collect(),
            stage: stage.into(),
            former_columns: former.collect(),
            former_name: lineage.former_name.unwrap_or_default(),
        }
    }
}

impl TryFrom<v1::Lineage> for Lineage {
    type Error = Error;

    fn try_from(message: v1::Lineage) -> Result<Self> {
        let mut dropped = Vec::new();
        for column in &message.dropped {
            dropped.push(DroppedColumn {
                position: column.position as usize,
                ty: column.r#type.parse()?,
                added_version: (column.added_version != 0).then_some(column.added_version),
            });
        }
        let id = |id| (id != 0).then_some(TableId(id));
        Ok(Self {
            origin: id(message.origin),
            key_version: message.key_version,
            copied_as: id(message.copied_as),
            changed_at: message.changed_at,
            copied_at: message.copied_at,
            dropped,
            stage: match message.stage() {
                lineage::Stage::Live => Stage::Live,
                lineage::Stage::Followed => Stage::Followed,
                lineage::Stage::Frozen => Stage::Frozen,
                lineage::Stage::Retired => Stage::Retired,
                lineage::Stage::Shadow => Stage::Shadow,
            },
            former_columns: Vec::from_iter(
                message
                    .former_columns
                    .into_iter()
                    .map(|it| (it.name, unless_empty(it.renamed_to))),
            ),
            former_name: unless_empty(message.former_name),
        })
    }
}

impl From<View> for v1::View {
    fn from(view: View) -> Self {
        let field = |field: ViewField| view::source::Field {
            alias: field.alias,
            column: field.column,
        };
        let source = |source: ViewSource| view::Source {
            alias: source.alias,
            name: source.name,
            fields: source.fields.into_iter().map(field).collect(),
        };
        Self {
            name: view.name,
            query: view.query,
            columns: encode_all(view.columns),
            sources: view.sources.into_iter().map(source).collect(),
            functions: view.functions,
            files: view.files.map(Into::into),
        }
    }
}

impl TryFrom<v1::View> for View {
    type Error = Error;

    fn try_from(message: v1::View) -> Result<Self> {
        let field = |field: view::source::Field| ViewField {
            alias: field.alias,
            column: field.column,
        };
        let source = |source: view::Source| ViewSource {
            alias: source.alias,
            name: source.name,
            fields: source.fields.into_iter().map(field).collect(),
        };
        Ok(Self {
            name: message.name,
            query: message.query,
            columns: decode_all(message.columns)?,
            sources: message.sources.into_iter().map(source).collect(),
            functions: message.functions,
            files: message.files.map(TryInto::try_into).transpose()?,
        })
    }
}
