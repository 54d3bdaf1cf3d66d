//! The loop of a reduction, around the lines that make its terms.

use super::Text;
use super::stage::{IN_REGISTERS, UNROLLED, weight};
use crate::ir::Combine;
use crate::plan::*;

pub struct Reduction<'s> {
    stage: &'s Stage,
    number: usize,
    own: &'s Loop,
    trips: i64,
    unrolled: i64,
    /// What the last trips must test their terms for.
    bounds: Vec<String>,
}

impl<'s> Reduction<'s> {
    /// The one that this line opens, if any.
    pub fn at(stage: &'s Stage, number: usize, is_serial: bool) -> Option<Self> {
        let Line::Reduce(own @ Loop { extent, end, step, .. }) = &stage.line(number).1 else {
            return None;
        };
        let (trips, rest) = (ceil_div(*extent, *step), &stage.lines[number + 1 - FIRST_LINE..]);
        let closes =
            |line: &Line| matches!(line, Line::Accumulate { opened, .. } if *opened == number);
        let length = rest.iter().position(|(_, line)| closes(line))?;
        let fitting = (UNROLLED / weight(&rest[..length])).max(1);
        let is_unrolled = trips <= fitting || (is_serial && trips <= IN_REGISTERS);
        let unrolled = if is_unrolled { trips } else { 1 << fitting.ilog2() };
        let mut bounds = Vec::new();
        bounds.extend((trips * step > *extent).then(|| extent.to_string()));
        bounds.extend((end.range().0 < *extent).then(|| end.to_string()));
        Some(Self { stage, number, own, trips, unrolled, bounds })
    }

    /// Whether the last trip stands apart. A test in each trip would let only a few loads overlap.
    fn is_peeled(&self) -> bool {
        !self.bounds.is_empty() && (2..self.trips).contains(&self.unrolled)
    }

    fn term(&self, trip: &str) -> String {
        let Loop { first, lanes, step, .. } = self.own;
        format!("{trip} * {step} + {first} + (thread & {})", lanes - 1)
    }

    fn open_loop(&self, text: &mut Text, trips: &str) {
        let number = self.number;
        text.line(format!("UNROLL({})", self.unrolled));
        text.open(format!("for (int t{number} = 0; t{number} < {trips}; t{number}++)"));
    }

    pub fn open(&self, text: &mut Text) {
        let (number, dtype) = (self.number, self.stage.line(self.number).0.name());
        text.line(format!("{dtype} v{number} = {}<{dtype}>();", self.own.combine.identity()));
        if self.is_peeled() {
            return text.open(format!("const auto term{number} = [&](int k{number})"));
        }
        self.open_loop(text, &self.trips.to_string());
        text.line(format!("const int k{number} = {};", self.term(&format!("t{number}"))));
        let tests: Vec<_> =
            self.bounds.iter().map(|bound| format!("k{number} < {bound}")).collect();
        text.open(if tests.is_empty() {
            String::new()
        } else {
            format!("if ({})", tests.join(" && "))
        });
    }

    /// `value` is the line of the term.
    pub fn close(&self, text: &mut Text, value: usize) {
        let (number, Loop { combine, extent, end, lanes, step, .. }) = (self.number, self.own);
        let (function, is_float) = (combine.function(), self.stage.line(number).0.is_float());
        match &self.stage.line(value).1 {
            Line::Map(map, factors)
                if map.name == "mul" && *combine == Combine::Sum && is_float =>
            {
                text.line(format!(
                    "v{number} = fused(v{}, v{}, v{number});",
                    factors[0], factors[1]
                ));
            }
            _ => text.line(format!("v{number} = {function}(v{number}, v{value});")),
        }
        text.close();
        if self.is_peeled() {
            text.line(format!("; const int end{number} = clamp({end}, 0, {extent});"));
            let whole = format!("end{number} / {step}");
            self.open_loop(text, &whole);
            text.line(format!("term{number}({});", self.term(&format!("t{number}"))));
            text.close();
            text.line(format!(
                "if (const int k = {}; k < end{number}) term{number}(k);",
                self.term(&whole)
            ));
        } else {
            text.close();
        }
        for distance in (0..lanes.ilog2()).rev().map(|round| 1 << round) {
            text.line(format!(
                "v{number} = {function}(v{number}, exchange(v{number}, {distance}));"
            ));
        }
    }
}
