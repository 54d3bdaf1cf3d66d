//! Picks the schedules that tuning times against the current one.

use super::Schedule;
use super::price::price;
use crate::Result;
use crate::plan::{Learnt, Planner};
use crate::program::Body;

/// Beside the graph as it was recorded, which must not crowd one out. Each costs six launches.
const MOST_RIVALS: usize = 7;

/// The schedules that race against the current one. No two of them are the same.
pub(crate) struct Field {
    /// The graph as it was recorded, unless that is the current one.
    pub recorded: Option<Schedule>,
    /// The cheapest by the cost table.
    pub others: Vec<Schedule>,
}

pub(crate) fn rivals(
    body: &Body,
    planner: &Planner<'_>,
    current: &Schedule,
    learnt: &Learnt,
) -> Result<Field> {
    let recorded = Schedule::new(body, planner, planner.as_recorded()?)?;
    // A plain graph runs as it was recorded, which is the same as copying it node for node.
    let current = if current.is_plain() { &recorded } else { current };

    let mut priced: Vec<(f64, Schedule)> = Vec::new();
    for choices in planner.candidates(learnt) {
        let rival = Schedule::new(body, planner, choices)?;
        let known = || priced.iter().map(|(_, other)| other).chain([current, &recorded]);
        if known().all(|other| other.top != rival.top) {
            priced.push((price(&rival, planner.outline, learnt), rival));
        }
    }
    // The table does not know how long a kernel runs, nor so what width is worth. The two orders
    // therefore get places in turn.
    priced.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut ranks = [0, 0];
    let mut ranked: Vec<_> = (priced.into_iter())
        .map(|(_, rival)| {
            let rank = &mut ranks[usize::from(rival.choices.free_order)];
            *rank += 1;
            (*rank, rival)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let is_current = recorded.top == current.top;
    let others = ranked.into_iter().take(MOST_RIVALS).map(|(_, rival)| rival).collect();
    Ok(Field { recorded: Some(recorded).filter(|_| !is_current), others })
}
