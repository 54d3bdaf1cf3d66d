//! A diagram as an indented outline.

use super::{Diagram, Step};

pub(super) fn write(diagram: &Diagram) -> String {
    let mut lines = Vec::new();
    outline(&diagram.steps, 0, &mut lines);
    lines.extend(diagram.tuning.clone());
    lines.join("\n")
}

fn outline(steps: &[Step], depth: usize, lines: &mut Vec<String>) {
    let line = |further: usize, text: &str| "  ".repeat(depth + further) + text;
    for step in steps {
        match step {
            Step::Segment { title, nodes } => {
                lines.push(line(0, title));
                lines.extend(nodes.iter().map(|node| line(1, node)));
            }
            Step::Construct(construct) => {
                lines.push(line(0, &construct.title));
                lines.extend(construct.facts.iter().map(|fact| line(0, "| ") + fact));
                for arm in &construct.arms {
                    lines.extend(arm.title.iter().map(|title| line(1, title)));
                    outline(&arm.steps, depth + 1 + usize::from(arm.title.is_some()), lines);
                }
            }
        }
    }
}
