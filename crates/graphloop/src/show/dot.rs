//! A diagram as a Graphviz flow chart.

use super::lines::{abridge, wrap, wrap_all};
use super::{Colours, Construct, Diagram, INK, SEGMENT, Step};
use crate::ConstructKind;

pub(super) fn write(diagram: &Diagram) -> String {
    let mut chart = Chart::default();
    let font = format!("fontname=\"monospace\", fontsize=10, fontcolor=\"{INK}\"");
    // Without a limit, Graphviz takes minutes to line up the nodes of a deeply nested program.
    chart.add(format!("graph [bgcolor=\"white\", ranksep=0.3, nslimit=10, {font}]"));
    chart.add(format!("node [shape=box, style=\"rounded,filled\", margin=\"0.15,0.08\", {font}]"));
    chart.add(format!("edge [color=\"{}\", arrowsize=0.7, {font}]", SEGMENT.1));
    if let Some(tuning) = &diagram.tuning {
        chart.add(format!("label={}", quoted(&wrap(tuning))));
    }
    let start = chart.point(Vec::new());
    let ends = chart.steps(&diagram.steps, vec![(start, "")]);
    chart.point(ends);
    format!("digraph graphloop {{\n{}}}\n", chart.statements)
}

/// Left-aligned lines. Graphviz expands backslashes and HTML entities, even in a quoted string.
fn quoted(lines: &[String]) -> String {
    let escape =
        |line: &String| line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.iter().map(|line| escape(line) + r"\l").collect::<String>())
}

/// The edges that lead to whatever comes next: where each begins, and its label.
type Ends<'a> = Vec<(usize, &'a str)>;

#[derive(Default)]
struct Chart {
    statements: String,
    nodes: usize,
}

impl Chart {
    fn add(&mut self, statement: String) {
        self.statements.extend(["  ", &statement, ";\n"]);
    }

    fn node(&mut self, attributes: &str, after: Ends<'_>) -> usize {
        let id = self.nodes;
        self.nodes += 1;
        self.add(format!("n{id} [{attributes}]"));
        self.connect(after, id);
        id
    }

    fn connect(&mut self, ends: Ends<'_>, to: usize) {
        for (from, label) in ends {
            let label =
                (!label.is_empty()).then(|| format!("label={}", quoted(&[format!(" {label}")])));
            // An edge that goes back is declared forwards, so that the chart reads from the top.
            let (first, second, back) = (from.min(to), from.max(to), from >= to);
            let style = back.then(|| "dir=back, style=dashed".to_owned());
            let attributes: Vec<_> = label.into_iter().chain(style).collect();
            self.add(match attributes.as_slice() {
                [] => format!("n{first} -> n{second}"),
                some => format!("n{first} -> n{second} [{}]", some.join(", ")),
            });
        }
    }

    fn point(&mut self, after: Ends<'_>) -> usize {
        self.node(&format!("shape=point, width=0.1, fillcolor=\"{INK}\""), after)
    }

    fn card(
        &mut self,
        title: &str,
        lines: Vec<String>,
        colours: Colours,
        after: Ends<'_>,
    ) -> usize {
        let (label, (fill, outline)) = (quoted(&[wrap(title), lines].concat()), colours);
        self.node(&format!("label={label}, fillcolor=\"{fill}\", color=\"{outline}\""), after)
    }

    fn steps<'a>(&mut self, steps: &'a [Step], after: Ends<'a>) -> Ends<'a> {
        steps.iter().fold(after, |after, step| match step {
            Step::Segment { title, nodes } => {
                vec![(self.card(title, abridge(nodes), SEGMENT, after), "")]
            }
            Step::Construct(construct) => self.construct(construct, after),
        })
    }

    fn construct<'a>(&mut self, construct: &'a Construct, after: Ends<'a>) -> Ends<'a> {
        let test = |chart: &mut Self, after| {
            chart.card(&construct.title, wrap_all(&construct.facts), construct.colours(), after)
        };
        match construct.kind {
            ConstructKind::While => {
                let test = test(self, after);
                let ends = self.steps(&construct.arms[0].steps, vec![(test, "pass")]);
                self.connect(ends, test);
                vec![(test, "done")]
            }
            ConstructKind::DoWhile => {
                let top = self.point(after);
                let ends = self.steps(&construct.arms[0].steps, vec![(top, "")]);
                let test = test(self, ends);
                self.connect(vec![(test, "again")], top);
                vec![(test, "done")]
            }
            ConstructKind::If | ConstructKind::Switch => {
                let test = test(self, after);
                let ends = construct.arms.iter().flat_map(|arm| {
                    self.steps(&arm.steps, vec![(test, arm.title.as_deref().unwrap_or_default())])
                });
                ends.collect()
            }
        }
    }
}
