//! What a construct is expected to do: how many passes a loop makes, which arm a branch takes.

use graphloop_driver::control::loop_tally;

use crate::program::{Control, Site};

/// Trip counts that a loop of which nothing is known must do well on.
const ANY_TRIPS: [f64; 5] = [1.0, 3.0, 10.0, 30.0, 300.0];
/// How the entries of a loop whose trip count varies are taken to lie around their mean.
const SPREAD: [f64; 5] = [0.6, 0.8, 0.95, 1.15, 1.5];
/// How the next launches are taken to lie around one that was seen, if those that were seen differ.
const NEARBY: [f64; 7] = [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15];

/// The tallies of some real launches.
#[derive(Default)]
pub(crate) struct Learnt {
    pub launches: Vec<Vec<u64>>,
}

pub(crate) struct Expectation {
    pub outcomes: Vec<Outcome>,
    /// Whether they come from a hint or from launches.
    pub known: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    /// A loop's passes, or a branch's arm.
    pub value: f64,
    weight: f64,
}

impl Expectation {
    /// The weighted mean of a function of the outcome.
    pub fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        let sum: f64 = self.outcomes.iter().map(|each| each.weight * of(each.value)).sum();
        sum / self.outcomes.iter().map(|each| each.weight).sum::<f64>()
    }

    pub fn of(site: &Site, learnt: &Learnt) -> Self {
        let outcome = |value, weight| Outcome { value, weight };
        let tallies = learnt.launches.iter().map(|tallies| &tallies[site.tally..]);
        let Some(limits) = site.head().limits() else {
            let arms = 0..site.head().arms();
            let taken =
                |arm: usize| tallies.clone().map(|tallies| tallies[arm] as f64).sum::<f64>();
            let known = arms.clone().any(|arm| taken(arm) > 0.0);
            let outcomes =
                arms.map(|arm| outcome(arm as f64, if known { taken(arm) } else { 1.0 }));
            return Self { outcomes: outcomes.collect(), known };
        };

        let (mut outcomes, mut steady) = (Vec::new(), Vec::new());
        for tallies in tallies.filter(|tallies| tallies[loop_tally::ENTRIES] > 0) {
            let (entries, passes) = (tallies[loop_tally::ENTRIES], tallies[loop_tally::PASSES]);
            let most = tallies[loop_tally::MOST] as f64;
            let (others, rest) = (entries as f64 - 1.0, passes as f64 - most);
            if rest >= others * most {
                steady.push(most);
                continue;
            }
            // Of the entries besides the longest only the mean is known, so allow for a spread.
            let (share, weight) = (1.0 / entries as f64, others / SPREAD.len() as f64);
            outcomes.push(outcome(most, share));
            outcomes
                .extend(SPREAD.map(|by| outcome((by * rest / others).min(most), weight * share)));
        }
        outcomes.extend(of_launches(&steady));
        if outcomes.is_empty() {
            outcomes.extend(limits.expected.map(|passes| outcome(passes as f64, 1.0)));
        }
        let known = !outcomes.is_empty();
        // The next launch may well run longer.
        match outcomes.iter().map(|each| each.value).reduce(f64::max) {
            Some(most) => outcomes.push(outcome(2.0 * most + 2.0, 0.05)),
            None => outcomes.extend(ANY_TRIPS.map(|passes| outcome(passes, 1.0))),
        }
        let least = f64::from(matches!(site.head().control, Control::DoWhile(_)));
        let cap = limits.cap.unwrap_or(u64::MAX) as f64;
        outcomes.iter_mut().for_each(|each| each.value = each.value.round().clamp(least, cap));
        Self { outcomes, known }
    }
}

/// The outcomes of launches that each had one trip count. A count that varies will not come again,
/// and a long stretch that just fits it would skip most of its passes at the next.
fn of_launches(counts: &[f64]) -> impl Iterator<Item = Outcome> {
    let varies = counts.iter().any(|&count| count != counts[0]);
    let factors = if varies { &NEARBY[..] } else { &[1.0] };
    let weight = 1.0 / factors.len() as f64;
    counts
        .iter()
        .flat_map(move |count| factors.iter().map(move |by| Outcome { value: count * by, weight }))
}

#[test]
fn only_a_trip_count_that_has_not_varied_is_expected_to_come_again() {
    let chance_of_68 = |counts: &[f64]| {
        let expected = Expectation { outcomes: of_launches(counts).collect(), known: true };
        expected.mean(|passes| (passes.round() == 68.0).into())
    };
    assert_eq!(chance_of_68(&[68.0; 4]), 1.0);
    assert!(chance_of_68(&[68.0, 68.0, 68.0, 67.0]) < 0.15);
}
