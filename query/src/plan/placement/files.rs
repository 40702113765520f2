//! Dividing the parts of an external table's files among nodes.

use datafusion::error::Result;
use withy_proto::peer::FileStep;
use withy_proto::peer::file_step::Share;
use withy_proto::peer::step::Kind;

use super::estimate::Estimate;
use super::layout::Layout;
use super::part::{Distribution, Part};
use crate::exec::StepExec;

/// Whether more than one node could read some of it.
pub(super) fn is_divisible(step: &FileStep) -> bool {
    step.shares[0].parts.len() > 1
}

/// Each part goes to the reader that has the least so far. With `is_local`, the coordinator reads all.
pub(super) fn scan(
    layout: &Layout<'_>,
    is_local: bool,
    step: &FileStep,
    words: &str,
) -> Result<Part> {
    let parts = &step.shares[0].parts;
    let rows = parts.iter().map(|it| it.rows as f64).sum::<f64>().max(1.0);
    let bytes: f64 = parts.iter().map(|it| it.bytes as f64).sum();
    let mut placed = step.clone();
    let mut distribution = Distribution::Coordinator;
    if is_divisible(step) && !is_local {
        distribution = Distribution::Partitioned(Vec::new());
        placed.shares = vec![Share::default(); layout.slots.len()];
        let mut loads: Vec<_> = layout.file_slots().map(|slot| (0_u64, slot)).collect();
        for part in parts {
            let (load, slot) = loads.iter_mut().min().expect("some node reads files");
            *load = load.saturating_add(part.bytes.max(part.rows));
            placed.shares[*slot].parts.push(part.clone());
        }
    }
    let plan = StepExec::plan(Some(Kind::Files(placed)), words.to_owned(), Vec::new())?;
    let schema = plan.schema();
    let texts = schema
        .fields()
        .iter()
        .filter(|it| it.data_type().primitive_width().is_none());
    Ok(Part {
        estimate: Estimate {
            rows,
            unfiltered: rows,
            text_bytes: (bytes / rows / texts.count().max(1) as f64).max(8.0),
        },
        plan,
        distribution,
        tables: step.table.iter().map(|it| it.name.clone()).collect(),
    })
}
