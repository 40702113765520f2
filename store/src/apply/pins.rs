//! Changing a group's [pins](crate::group::Pins): by the promises that an entry of writes brings,
//! or by a command. At level 1 a pin is opened, then fixed at its snapshot's tick, and renewed and
//! closed, each by a command.
//!
//! Old versions lie under the number of the present *generation*. When the last pin goes they are
//! cleared in the background, and the next pin uses the next generation, so it never meets that
//! clearing. While pins overlap, `sweep` removes the versions that none of them reads.

use std::io;
use std::sync::atomic::Ordering;

use withy_model::{KeyRange, limits};
use withy_proto::store::pin_change::Kind;
use withy_proto::store::{Pin, PinChange, Progress, Promised};

use super::meta_update::MetaUpdate;
use crate::engine::{Batch, Engine};
use crate::group::{GroupMeta, ReplicaState, spans};
use crate::keys;

/// Returns whether the change was accepted.
pub(super) fn apply(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    progress: &mut Progress,
    change: PinChange,
) -> io::Result<bool> {
    if !change_pins(&mut update.meta.pins.open, progress, change) {
        return Ok(false);
    }
    update.abandoned = release_versions(group, &mut update.meta)?;
    Ok(true)
}

/// Applies what an entry of writes brings, and returns the spans that are to be cleared.
///
/// The pins are published at once. So a reader whose view has the entry's rows also finds the pins
/// that its old versions were kept for.
pub(super) fn keep_promises(
    group: &ReplicaState,
    progress: &mut Progress,
    promised: Option<Promised>,
    batch: &mut Batch,
) -> io::Result<Vec<KeyRange>> {
    let old = group.meta();
    if promised.is_none() && !old.pins.is_grant_over(progress) {
        return Ok(Vec::new());
    }
    let mut pins = old.pins.clone();
    pins.keep_promises(promised.unwrap_or_default(), progress);
    if pins == old.pins {
        return Ok(Vec::new());
    }
    let mut meta = GroupMeta {
        pins,
        ..GroupMeta::clone(&old)
    };
    let abandoned = release_versions(group, &mut meta)?;
    meta.save(group.id, &old, batch);
    group.publish_pins(meta);
    Ok(abandoned)
}

/// Sees to the old versions of the pins that `next` lacks. Returns the spans to clear.
fn release_versions(group: &ReplicaState, next: &mut GroupMeta) -> io::Result<Vec<KeyRange>> {
    let old = group.meta();
    let stays = |pin: &&Pin| next.pins.open.iter().any(|it| it.id == pin.id);
    let staying = old.pins.open.iter().filter(stays).count();
    if staying > 0 || old.pins.open.is_empty() {
        if staying < old.pins.open.len() || next.pins.open.len() < old.pins.open.len() {
            group.has_stale_versions.store(true, Ordering::SeqCst);
        }
        return Ok(Vec::new());
    }
    next.pins.generation += 1;
    // Most snapshots see no row replaced, and the spans are as many as tables times partitions.
    if has_old_versions(&*group.engine, old.pins.generation)? {
        return Ok(spans::old_versions(&old));
    }
    Ok(Vec::new())
}

/// Takes one step in the life of a pin, and returns whether it was accepted. Fixing a pin raises
/// the clock, so that later writes lie above its tick.
fn change_pins(pins: &mut Vec<Pin>, progress: &mut Progress, change: PinChange) -> bool {
    let expires_ms = progress.age_ms + change.lease_ms;
    let position = pins.iter().position(|pin| pin.id == change.id);
    match (change.kind, position) {
        (Some(Kind::Open(tables)), None) if pins.len() < limits::SNAPSHOTS => {
            pins.push(Pin {
                id: change.id,
                tables: tables.ids,
                since: progress.clock,
                tick: 0,
                expires_ms,
            });
        }
        (Some(Kind::Open(_) | Kind::Renew(_)), Some(position)) => {
            pins[position].expires_ms = expires_ms;
        }
        // A pin that a late repeat opened anew lacks the versions from before that, so it cannot be
        // fixed at an earlier tick.
        (Some(Kind::Fix(tick)), Some(position)) if pins[position].since <= tick => {
            pins[position].tick = tick;
            pins[position].expires_ms = expires_ms;
            progress.clock = progress.clock.max(tick);
        }
        (Some(Kind::Close(_)), _) => pins.retain(|pin| pin.id != change.id),
        (Some(Kind::Expire(_)), _) => pins.retain(|pin| pin.expires_ms >= progress.age_ms),
        _ => return false,
    }
    true
}

/// Whether any group on this node has old versions under the number `generation`.
fn has_old_versions(engine: &dyn Engine, generation: u64) -> io::Result<bool> {
    let span = KeyRange::prefix(&keys::old_versions(generation));
    let first = engine.view().range(&span, false).next().transpose()?;
    Ok(first.is_some())
}

#[cfg(test)]
mod tests {
    use withy_proto::store::pin_change::Tables;

    use super::*;

    fn change(kind: Kind) -> PinChange {
        PinChange {
            id: 7,
            lease_ms: 100,
            kind: Some(kind),
        }
    }

    /// One pin that was opened at the tick 50.
    fn opened() -> (Vec<Pin>, Progress) {
        let mut pins = Vec::new();
        let mut progress = Progress {
            clock: 50,
            ..Progress::default()
        };
        let open = change(Kind::Open(Tables { ids: vec![2] }));
        assert!(change_pins(&mut pins, &mut progress, open));
        (pins, progress)
    }

    #[test]
    fn a_pin_is_fixed_no_earlier_than_it_was_opened_and_raises_the_clock() {
        let (mut pins, mut progress) = opened();
        assert!(!change_pins(
            &mut pins,
            &mut progress,
            change(Kind::Fix(49))
        ));
        assert_eq!([pins[0].tick, progress.clock], [0, 50]);
        assert!(change_pins(&mut pins, &mut progress, change(Kind::Fix(60))));
        assert_eq!([pins[0].tick, progress.clock], [60, 60]);
    }

    #[test]
    fn a_pin_expires_only_after_its_lease_and_then_cannot_be_renewed() {
        let (mut pins, mut progress) = opened();
        for (age_ms, left) in [(100, 1), (101, 0)] {
            progress.age_ms = age_ms;
            change_pins(&mut pins, &mut progress, change(Kind::Expire(true)));
            assert_eq!(pins.len(), left);
        }
        let renew = change(Kind::Renew(true));
        assert!(!change_pins(&mut pins, &mut progress, renew));
    }
}
