//! A model of [opening](super::opening) a snapshot, which is checked in every order of its steps.
//!
//! A client writes `x`, waits for the answer, and writes `y`. A snapshot of their groups opens
//! meanwhile. Leaders have any wall clocks, and groups fail over and split. A deposed leader was only
//! paused, and goes on answering. Holds are left out, since any of them may run out.
//!
//! Each rule of the protocol can be dropped, and the check must then fail.

use std::collections::HashSet;

/// The groups of `x` and `y`, and one that the snapshot does not read.
const X: usize = 0;
const Y: usize = 1;
const HOME: usize = 2;
const WALL_CLOCKS: [u8; 2] = [0, 6];
const MOST_FAULTS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// A leader accepts only if it has stamped nothing since it told its clock.
    Unmoved,
    /// It then confirms that it leads.
    Confirm,
    /// It accepts only if it has not split since.
    Unsplit,
    /// A group that has split names its child.
    Children,
    /// It stamps later writes above the snapshot.
    Floor,
    /// It logs a ceiling before it promises a tick above the last.
    LogCeiling,
    /// A successor starts above the ceiling.
    Inherit,
    /// The homes of intents take part.
    Homes,
    /// They promise as the others do.
    HomesPromise,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Fate {
    #[default]
    Serves,
    Deposed,
    /// It still leads, but the row went to the next leader's group.
    Split,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Leader {
    /// These two are logged.
    clock: u8,
    ceiling: u8,
    /// This is only in memory.
    floor: u8,
    fate: Fate,
}

/// How far the opening is at one group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Part {
    #[default]
    NotNeeded,
    Needed,
    Held {
        leader: usize,
        told: Leader,
    },
    Promised {
        leader: usize,
        told: Leader,
    },
    Confirmed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    /// For each group, every leader that its row has had. The last one serves it.
    leaders: [Vec<Leader>; 3],
    faults: u8,
    /// If `x` is written by a transaction: the tick of its intent, while it has one.
    intent: Option<u8>,
    /// The ticks of the writes that are acknowledged.
    written: [Option<u8>; 2],
    /// Whether each was sent or committed only after the snapshot was open, or acknowledged before it began.
    is_late: [bool; 2],
    is_early: [bool; 2],
    parts: [Part; 3],
    tick: Option<u8>,
}

struct Model {
    dropped: Option<Rule>,
}

impl State {
    fn serving(&mut self, group: usize) -> &mut Leader {
        self.leaders[group].last_mut().unwrap()
    }

    fn stamp(&mut self, group: usize, least: u8) -> u8 {
        let leader = self.serving(group);
        leader.clock = least.max(leader.clock.max(leader.floor) + 1);
        leader.clock
    }

    fn is_open(&self) -> bool {
        let is_done = |part: &Part| matches!(part, Part::NotNeeded | Part::Confirmed);
        self.tick.is_some() && self.parts.iter().all(is_done)
    }

    fn violation(&self) -> Option<&'static str> {
        let tick = self.tick.filter(|_| self.is_open())?;
        let seen = self.written.map(|it| it.is_some_and(|it| it <= tick));
        if seen[Y] && !seen[X] {
            return Some("it has y without x");
        }
        [X, Y].into_iter().find_map(|write| match seen[write] {
            false if self.is_early[write] => Some("it lacks a write from before it began"),
            true if self.is_late[write] => Some("it has a write from after it opened"),
            _ => None,
        })
    }
}

impl Model {
    fn has(&self, rule: Rule) -> bool {
        self.dropped != Some(rule)
    }

    fn writes(&self, state: &State, step: &mut impl FnMut(&dyn Fn(&mut State))) {
        for wall in WALL_CLOCKS {
            let write = |state: &mut State, group: usize| {
                state.is_late[group] = state.is_open();
                state.stamp(group, wall)
            };
            match (state.written, state.intent) {
                ([None, _], None) => {
                    step(&|it| it.written[X] = Some(write(it, X)));
                    step(&|it| it.intent = Some(write(it, X)));
                }
                ([None, _], Some(intent)) => {
                    step(&|it| {
                        it.is_late[X] = it.is_open();
                        it.written[X] = Some(it.stamp(HOME, wall.max(intent)));
                    });
                }
                ([Some(_), None], _) => step(&|it| it.written[Y] = Some(write(it, Y))),
                _ => {}
            }
        }
        if let (Some(tick), Some(_)) = (state.written[X], state.intent) {
            step(&|it| {
                it.intent = None;
                it.serving(X).clock = tick.max(it.serving(X).clock);
            });
        }
    }

    fn faults(&self, state: &State, step: &mut impl FnMut(&dyn Fn(&mut State))) {
        for group in [X, Y, HOME]
            .into_iter()
            .filter(|_| state.faults < MOST_FAULTS)
        {
            for fate in [Fate::Deposed, Fate::Split] {
                step(&|it| {
                    it.faults += 1;
                    let old = it.serving(group);
                    old.fate = fate;
                    let inherited = if self.has(Rule::Inherit) {
                        old.ceiling
                    } else {
                        0
                    };
                    let clock = old.clock.max(inherited);
                    it.leaders[group].push(Leader {
                        clock,
                        ..Leader::default()
                    });
                });
            }
        }
    }

    fn hold(&self, state: &mut State, group: usize, leader: usize) {
        let told = state.leaders[group][leader];
        if told.fate == Fate::Split && self.has(Rule::Children) {
            return;
        }
        state.parts[group] = Part::Held { leader, told };
        if group == X && state.intent.is_some() && self.has(Rule::Homes) {
            state.parts[HOME] = Part::Needed;
        }
    }

    fn promise(&self, state: &mut State, group: usize, leader: usize, told: Leader) {
        let tick = state.tick.unwrap();
        let own = &mut state.leaders[group][leader];
        if own.clock != told.clock && self.has(Rule::Unmoved) {
            return;
        }
        let promises = group != HOME || self.has(Rule::HomesPromise);
        if promises && tick > own.clock.max(own.ceiling) && self.has(Rule::LogCeiling) {
            if own.fate == Fate::Deposed {
                return;
            }
            own.ceiling = tick;
        }
        if promises && self.has(Rule::Floor) {
            own.floor = tick;
        }
        state.parts[group] = Part::Promised { leader, told };
    }

    fn confirm(&self, state: &mut State, group: usize, leader: usize, told: Leader) {
        let is_refused = match state.leaders[group][leader].fate {
            Fate::Serves => false,
            Fate::Deposed => self.has(Rule::Confirm),
            Fate::Split => told.fate != Fate::Split && self.has(Rule::Unsplit),
        };
        if !is_refused {
            state.parts[group] = Part::Confirmed;
        }
    }

    /// A step that is refused changes nothing, so that opening never ends.
    fn opening(&self, state: &State, step: &mut impl FnMut(&dyn Fn(&mut State))) {
        if state.parts[X] == Part::NotNeeded {
            return step(&|it| {
                it.is_early = it.written.map(|tick| tick.is_some());
                it.parts[..HOME].fill(Part::Needed);
            });
        }
        if state.tick.is_none() && !state.parts.contains(&Part::Needed) {
            let told = state.parts.iter().filter_map(|part| match part {
                Part::Held { told, .. } => Some(told.clock),
                _ => None,
            });
            let tick = told.max();
            return step(&|it| it.tick = tick);
        }
        for (group, &part) in state.parts.iter().enumerate() {
            match part {
                Part::Needed => (0..state.leaders[group].len())
                    .for_each(|leader| step(&|it| self.hold(it, group, leader))),
                Part::Held { leader, told } if state.tick.is_some() => {
                    step(&|it| self.promise(it, group, leader, told));
                }
                Part::Promised { leader, told } => {
                    step(&|it| self.confirm(it, group, leader, told));
                }
                _ => {}
            }
        }
    }

    /// The number of states with an open snapshot, or the first that is wrong.
    fn check(&self) -> Result<usize, String> {
        // The groups have been read before, or not, and one's clock may be ahead.
        let starts = [(0, 0), (0, 9), (3, 0), (3, 9)].map(|(clock, ceiling)| {
            let leader = |clock| Leader {
                clock,
                ceiling,
                ..Leader::default()
            };
            State {
                leaders: [0, clock, 0].map(|clock| vec![leader(clock)]),
                ..State::default()
            }
        });
        let mut seen = HashSet::from(starts.clone());
        let mut pending = Vec::from(starts);
        while let Some(state) = pending.pop() {
            if let Some(what) = state.violation() {
                return Err(format!("{what}: {state:?}"));
            }
            let mut step = |change: &dyn Fn(&mut State)| {
                let mut next = state.clone();
                change(&mut next);
                if !seen.contains(&next) {
                    seen.insert(next.clone());
                    pending.push(next);
                }
            };
            self.writes(&state, &mut step);
            self.faults(&state, &mut step);
            self.opening(&state, &mut step);
        }
        Ok(seen.iter().filter(|state| state.is_open()).count())
    }
}

#[test]
fn an_open_snapshot_is_one_instant_in_every_order_of_steps_and_faults() {
    let open_states = Model { dropped: None }.check().unwrap();
    assert!(open_states > 1_000, "{open_states}");
}

#[test]
fn no_rule_can_be_dropped() {
    use Rule::*;
    for rule in [
        Unmoved,
        Confirm,
        Unsplit,
        Children,
        Floor,
        LogCeiling,
        Inherit,
        Homes,
        HomesPromise,
    ] {
        let dropped = Some(rule);
        assert!(Model { dropped }.check().is_err(), "{rule:?}");
    }
}
