//! A reader of records that leaves some of their fields out.

use withy_model::{Error, Result, Type, excerpt};

use super::{Record, RecordReader};

pub(crate) struct Ignoring {
    inner: Box<dyn RecordReader>,
    /// In lower case.
    ignored: Vec<String>,
    /// Those of them that the file must have.
    asked: Vec<String>,
    names: Vec<String>,
    types: Option<Vec<Type>>,
    /// For each field of `inner`, its position in `names`.
    fields: Vec<Option<usize>>,
}

impl Ignoring {
    /// It is an error if the file lacks one of `asked`, but not if it lacks `optional`.
    pub fn new(
        inner: Box<dyn RecordReader>,
        asked: &[String],
        optional: Option<&str>,
    ) -> Result<Self> {
        let all = asked.iter().map(String::as_str).chain(optional);
        let mut reader = Self {
            types: inner.types().map(|_| Vec::new()),
            inner,
            ignored: all.map(str::to_lowercase).collect(),
            asked: asked.to_vec(),
            names: Vec::new(),
            fields: Vec::new(),
        };
        reader.add_new_fields();
        // JSON Lines have no header, so their fields are known only at their end.
        if !reader.fields.is_empty() {
            reader.check_asked()?;
        }
        Ok(reader)
    }

    fn add_new_fields(&mut self) {
        for (field, name) in self
            .inner
            .names()
            .iter()
            .enumerate()
            .skip(self.fields.len())
        {
            let is_kept = !self.ignored.contains(&name.to_lowercase());
            self.fields.push(is_kept.then_some(self.names.len()));
            if is_kept {
                self.names.push(name.clone());
                self.types
                    .iter_mut()
                    .zip(self.inner.types())
                    .for_each(|(own, all)| own.push(all[field]));
            }
        }
    }

    fn check_asked(&self) -> Result<()> {
        let has = |asked: &String| {
            self.inner
                .names()
                .iter()
                .any(|it| it.to_lowercase() == asked.to_lowercase())
        };
        match self.asked.iter().find(|it| !has(it)) {
            Some(name) => Err(Error::invalid(format!(
                "--ignore-column names {}, which the file lacks",
                excerpt(name)
            ))),
            None => Ok(()),
        }
    }
}

impl RecordReader for Ignoring {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn types(&self) -> Option<&[Type]> {
        self.types.as_deref()
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.inner.read(record)? {
            return if self.fields.is_empty() {
                Ok(false)
            } else {
                self.check_asked().map(|()| false)
            };
        }
        self.add_new_fields();
        if self.names.len() < self.fields.len() {
            record.map_fields(&self.fields);
            let mut fields = self.fields.iter();
            record
                .values
                .retain(|_| fields.next().is_some_and(Option::is_some));
        }
        Ok(true)
    }

    fn explain_name(&self, error: Error) -> Error {
        self.inner.explain_name(error)
    }

    fn notices(&self) -> Vec<String> {
        self.inner.notices()
    }
}
