//! A diagram as an SVG picture of nested boxes, read from the top.
//!
//! It has no style sheet and no ids, which would reach the rest of a notebook's page.

use super::lines::{abridge, count, width, wrap, wrap_all};
use super::{Arm, Colours, Construct, Diagram, INK, SEGMENT, Step};

const FONT: &str = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace";
/// A little over the width of a character of those fonts, at 12 pixels.
const COLUMN: f64 = 7.4;
const LINE: usize = 16;
const PAD: usize = 8;
/// The room to the left of a body.
const INDENT: usize = 16;
/// No step begins below this. Rasterisers refuse a picture of more than 32,767 pixels.
const MAX_HEIGHT: usize = 24_000;
const PAGE: Colours = ("#f6f8fa", "#8c959f");

pub(super) fn write(diagram: &Diagram) -> String {
    let mut canvas = Canvas::default();
    canvas.frame(Margins::default(), PAGE, |canvas, inside| {
        canvas.steps(&diagram.steps, inside);
        if let Some(tuning) = &diagram.tuning {
            canvas.y += PAD;
            canvas.text(&wrap(tuning), inside, PLAIN);
        }
    });
    let Canvas { boxes, texts, y: height, width } = canvas;
    let boxes = boxes.iter().map(|Frame { margins, top, bottom, colours: (fill, outline) }| {
        // The outline is one pixel wide, and stays sharp if it runs through the pixels' centres.
        let (x, w, h) = (margins.left, width - margins.left - margins.right - 1, bottom - top - 1);
        format!(
            "<rect x=\"{x}.5\" y=\"{top}.5\" width=\"{w}\" height=\"{h}\" rx=\"5\" \
             fill=\"{fill}\" stroke=\"{outline}\"/>\n"
        )
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"{FONT}\" font-size=\"12\" fill=\"{INK}\" \
         xml:space=\"preserve\">\n{}{texts}</svg>\n",
        boxes.collect::<String>()
    )
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

const PLAIN: &str = "";
const BOLD: &str = " font-weight=\"bold\"";
const FAINT: &str = " fill=\"#59636e\"";

/// Distances from the picture's sides, whose width is known only at the end.
#[derive(Clone, Copy, Default)]
struct Margins {
    left: usize,
    right: usize,
}

struct Frame {
    margins: Margins,
    top: usize,
    bottom: usize,
    colours: Colours,
}

#[derive(Default)]
struct Canvas {
    /// Each before those inside it.
    boxes: Vec<Frame>,
    texts: String,
    y: usize,
    width: usize,
}

impl Canvas {
    fn frame(&mut self, margins: Margins, colours: Colours, fill: impl FnOnce(&mut Self, Margins)) {
        let index = self.boxes.len();
        self.boxes.push(Frame { margins, top: self.y, bottom: 0, colours });
        self.y += PAD;
        fill(self, Margins { left: margins.left + PAD, right: margins.right + PAD });
        self.y += PAD;
        self.boxes[index].bottom = self.y;
    }

    fn text(&mut self, lines: &[String], Margins { left, right }: Margins, style: &str) {
        for line in lines {
            self.y += LINE;
            let (baseline, text) = (self.y - 4, escape(line));
            self.texts += &format!("<text x=\"{left}\" y=\"{baseline}\"{style}>{text}</text>\n");
            let length = (width(line) as f64 * COLUMN).ceil() as usize;
            self.width = self.width.max(left + length + right);
        }
    }

    /// Draws parts one below the other while there is room, and then says how many are left.
    fn column<T>(
        &mut self,
        parts: &[T],
        (one, many): (&str, &str),
        margins: Margins,
        draw: fn(&mut Self, &T, Margins),
    ) {
        for (index, part) in parts.iter().enumerate() {
            self.y += if index > 0 { PAD } else { 0 };
            if self.y > MAX_HEIGHT {
                let rest = count((parts.len() - index) as u64, one, many);
                return self.text(&[format!("… {rest}: see the text form")], margins, BOLD);
            }
            draw(self, part, margins);
        }
    }

    fn steps(&mut self, steps: &[Step], margins: Margins) {
        self.column(
            steps,
            ("more step", "more steps"),
            margins,
            |canvas, step, margins| match step {
                Step::Segment { title, nodes } => {
                    canvas.frame(margins, SEGMENT, |canvas, inside| {
                        canvas.text(&wrap(title), inside, FAINT);
                        canvas.text(&abridge(nodes), inside, PLAIN);
                    })
                }
                Step::Construct(construct) => canvas.construct(construct, margins),
            },
        );
    }

    fn construct(&mut self, construct: &Construct, margins: Margins) {
        self.frame(margins, construct.colours(), |canvas, inside| {
            canvas.text(&wrap(&construct.title), inside, BOLD);
            canvas.text(&wrap_all(&construct.facts), inside, PLAIN);
            canvas.y += PAD / 2;
            canvas.column(&construct.arms, ("more body", "more bodies"), inside, Self::arm);
        });
    }

    fn arm(&mut self, arm: &Arm, margins: Margins) {
        self.text(arm.title.as_slice(), margins, BOLD);
        let inside = Margins { left: margins.left + INDENT - PAD, ..margins };
        if arm.steps.is_empty() {
            return self.text(&["no work".into()], inside, FAINT);
        }
        self.y += PAD / 4;
        self.steps(&arm.steps, inside);
    }
}
