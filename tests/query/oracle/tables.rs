//! Random tables: their columns, keys, partitioning, indexes and rows.

use withy_client::{Client, Decimal, IndexSpec, Partitioning, TableSpec, Value, parse_columns};

use super::dice::Dice;
use super::kinds::{KINDS, Kind, quoted};
use super::postgres::Session;
use crate::harness::{INDEX_KINDS, build_index};
use crate::query::answer::ask;

/// The digits and the places of a decimal column.
const DECIMALS: [(u8, u8); 7] = [
    (10, 2),
    (10, 2),
    (10, 3),
    (5, 0),
    (18, 6),
    (20, 0),
    (38, 10),
];

/// Of partial indexes.
const CONDITIONS: [&str; 4] = ["small1 > 0", "small1 = 1", "small1 is not null", "id <= 5"];

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    decimal: (u8, u8),
    is_required: bool,
}

#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// The first is `id`, which is unique.
    pub columns: Vec<Column>,
    /// Each as it stands in INSERT.
    pub rows: Vec<String>,
    /// The text expressions that it has indexes on, with `@` before each column.
    pub computed: Vec<String>,
    key: Vec<String>,
    partitioning: Partitioning,
    indexes: Vec<IndexSpec>,
}

impl Column {
    fn definition(&self) -> String {
        let (digits, places) = self.decimal;
        let ty = match self.kind {
            Kind::Decimal => format!("decimal({digits},{places})"),
            kind => kind.type_name().to_owned(),
        };
        format!(
            "{} {ty}{}",
            self.name,
            if self.is_required { " not null" } else { "" }
        )
    }

    /// The same column, in the words of `withy table create`.
    fn own_definition(&self) -> String {
        let names = [
            ("bigint", "int"),
            ("double precision", "float"),
            ("boolean", "bool"),
        ];
        let names = names.into_iter().chain([
            ("jsonb", "json"),
            ("bytea", "bytes"),
            ("timestamptz", "timestamp"),
        ]);
        names.fold(self.definition(), |text, (name, own)| {
            text.replace(name, own)
        })
    }

    fn cell(&self, dice: &mut Dice, edge_percent: usize, is_key: bool) -> String {
        if !self.is_required && dice.chance(15) {
            return "null".to_owned();
        }
        let (digits, places) = self.decimal;
        loop {
            let value = self.kind.value(dice, edge_percent);
            let fits = || {
                Decimal::parse(value)
                    .and_then(|it| it.fit(digits, places))
                    .is_some()
            };
            match self.kind {
                Kind::Decimal if !fits() => {}
                // A key has one zero.
                Kind::Float | Kind::Tame if is_key && value == "-0" => {}
                Kind::Int | Kind::Small | Kind::Decimal | Kind::Bool => return value.to_owned(),
                _ => return quoted(value),
            }
        }
    }
}

impl Table {
    pub fn random(dice: &mut Dice, name: String, row_count: usize) -> Self {
        let mut columns = vec![Column {
            name: "id".to_owned(),
            kind: Kind::Int,
            decimal: (0, 0),
            is_required: true,
        }];
        let more = [Kind::Int, Kind::Decimal, Kind::Text];
        for (number, kind) in KINDS.into_iter().chain(more).enumerate() {
            if kind == Kind::Small || (kind != Kind::Interval && dice.chance(70)) {
                let name = format!("{}{number}", kind.name());
                columns.push(Column {
                    name,
                    kind,
                    decimal: dice.one_of(&DECIMALS),
                    is_required: dice.chance(15),
                });
            }
        }
        let comparable: Vec<usize> = (1..columns.len())
            .filter(|&place| !matches!(columns[place].kind, Kind::Json | Kind::Doc))
            .collect();
        let leading = Some(dice.one_of(&comparable)).filter(|_| dice.chance(50));
        let mut key = vec!["id".to_owned()];
        if let Some(place) = leading {
            columns[place].is_required = true;
            key.insert(0, columns[place].name.clone());
        }
        let partitioning = match dice.below(6) {
            0 => Partitioning::Hash(Vec::new()),
            1 | 2 => Partitioning::Hash(key[..1].to_vec()),
            3 if leading.is_none() => Partitioning::Range(vec![Value::Int(2), Value::Int(5)]),
            3 => Partitioning::Range(Vec::new()),
            4 => Partitioning::Replicated,
            _ => {
                key.clear();
                Partitioning::RoundRobin
            }
        };
        let mut indexes = Vec::new();
        for number in 0..dice.below(if row_count < 20 { 2 } else { 5 }) {
            let column = columns[dice.one_of(&comparable)].name.as_str();
            let term = &[column, "id"][..=usize::from(dice.chance(25))];
            indexes.push(IndexSpec::new(
                format!("{name}_{number}"),
                &name,
                term,
                dice.one_of(&INDEX_KINDS).1,
            ));
        }
        let mut computed = Vec::new();
        for column in &columns {
            let expression = match column.kind {
                Kind::Text if dice.chance(25) => format!("lower(@{})", column.name),
                Kind::Doc if dice.chance(50) => format!("(@{} ->> 'a')", column.name),
                _ => continue,
            };
            let term = expression.replace('@', "");
            let kind = dice.one_of(&INDEX_KINDS).1;
            indexes.push(IndexSpec::new(
                format!("{name}_{}", column.name),
                &name,
                &[&term],
                kind,
            ));
            computed.push(expression);
        }
        for index in &mut indexes {
            if dice.chance(25) {
                *index = index.clone().only_where(dice.one_of(&CONDITIONS));
            }
        }
        let edge_percent = dice.one_of(&[0, 5, 30]);
        let mut rows = Vec::new();
        for id in 1..=row_count {
            let cell =
                |place: usize| columns[place].cell(dice, edge_percent, leading == Some(place));
            rows.push(format!(
                "({id}, {})",
                (1..columns.len()).map(cell).collect::<Vec<_>>().join(", ")
            ));
        }
        Self {
            name,
            columns,
            rows,
            computed,
            key,
            partitioning,
            indexes,
        }
    }

    fn definitions(&self, define: fn(&Column) -> String) -> String {
        self.columns
            .iter()
            .map(define)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn create_statement(&self) -> String {
        let key = if self.key.is_empty() {
            String::new()
        } else {
            format!(", primary key ({})", self.key.join(", "))
        };
        format!(
            "create table {} ({}{key})",
            self.name,
            self.definitions(Column::definition)
        )
    }

    fn insert_statement(&self) -> Option<String> {
        (!self.rows.is_empty())
            .then(|| format!("insert into {} values {}", self.name, self.rows.join(", ")))
    }

    /// What it takes to make the table again.
    pub fn script(&self) -> String {
        let indexes: Vec<_> = self
            .indexes
            .iter()
            .map(|index| (index.kind, &index.columns, &index.condition))
            .collect();
        let insert = self.insert_statement().unwrap_or_default();
        format!(
            "{}; -- {:?}, indexes {indexes:?}\n{insert};",
            self.create_statement(),
            self.partitioning
        )
    }

    /// Makes it in both databases, in place of any of its name.
    pub async fn load(&self, withy: &Client, postgres: &mut Session) {
        self.remove(withy, postgres).await;
        let columns = parse_columns(&self.definitions(Column::own_definition)).unwrap();
        let key: Vec<&str> = self.key.iter().map(String::as_str).collect();
        let spec = TableSpec::new(&self.name, columns, &key).partitioned(self.partitioning.clone());
        withy.create_table(spec).await.unwrap();
        postgres.execute(&self.create_statement()).await;
        if let Some(insert) = self.insert_statement() {
            ask(withy, insert.as_str())
                .await
                .unwrap_or_else(|error| panic!("{}\n{error}", self.script()));
            postgres.execute(&insert).await;
        }
        for index in &self.indexes {
            build_index(withy, index.clone()).await.unwrap();
        }
    }

    pub async fn remove(&self, withy: &Client, postgres: &mut Session) {
        let statement = format!("drop table if exists {}", self.name);
        ask(withy, statement.as_str()).await.unwrap();
        postgres.execute(&statement).await;
    }
}
