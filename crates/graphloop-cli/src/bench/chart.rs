//! Draws the speedups as a self-contained SVG bar chart.

use std::fmt::{self, Write};

use super::results::{CPU_CAVEAT, Results};

const MARGIN: f64 = 20.0;
const TOP: f64 = 72.0;
const ROW: f64 = 24.0;
const BARS: f64 = 480.0;
/// Room for the figure after the longest bar.
const FIGURE: f64 = 50.0;
/// A generous width of one character, since the viewer picks the font.
const CHARACTER: f64 = 7.6;

// The chart brings its own background, so it is legible on a page of either colour.
const STYLE: &str = "\
text{font:13px system-ui,'Segoe UI',Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:16px;font-weight:600}.note{font-size:12px;fill:#59636e}
.card{fill:#fff;stroke:#d1d9e0}.faster{fill:#1f6feb}.slower{fill:#8c959f}
.even{stroke:#1f2328;stroke-dasharray:3 3}
@media (prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}
.card{fill:#0d1117;stroke:#3d444d}.faster{fill:#4493f8}.slower{fill:#6e7681}.even{stroke:#e6edf3}}";

pub fn draw(results: &Results) -> Result<String, fmt::Error> {
    let Results { machine, rows, .. } = results;
    let longest = rows.iter().map(|row| row.case.chars().count()).max().unwrap_or(0);
    let left = MARGIN + CHARACTER * longest as f64 + 10.0;
    let scale = BARS / rows.iter().map(|row| row.speedup).fold(1.0, f64::max);
    let (even, bottom) = (left + scale, TOP + ROW * rows.len() as f64);
    let (width, height) = (left + BARS + FIGURE + MARGIN, bottom + 36.0);
    let title = escape(&format!("Speedup over {}", results.baseline));
    let note = if machine.is_cpu() {
        CPU_CAVEAT.into()
    } else {
        escape(&format!("{machine}. Medians, from launch to completion."))
    };

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height}" viewBox="0 0 {width:.0} {height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="card" x="0.5" y="0.5" width="{:.0}" height="{}" rx="6"/>
<text class="title" x="{MARGIN}" y="32">{title}</text>
<text class="note" x="{MARGIN}" y="52">{note}</text>
"#,
        width - 1.0,
        height - 1.0
    );
    for (index, row) in rows.iter().enumerate() {
        let (y, length) = (TOP + ROW * index as f64, scale * row.speedup.max(0.0));
        let class = if row.speedup >= 1.0 { "faster" } else { "slower" };
        // A short bar's figure goes beyond the line, which would otherwise cross it.
        let (name_x, figure_x, text_y) = (left - 10.0, even.max(left + length) + 6.0, y + 13.0);
        let (name, speedup) = (escape(&row.case), row.speedup);
        writeln!(
            svg,
            r#"<text x="{name_x:.1}" y="{text_y}" text-anchor="end">{name}</text>
<rect class="{class}" x="{left:.1}" y="{y}" width="{length:.1}" height="17" rx="2"/>
<text x="{figure_x:.1}" y="{text_y}">{speedup:.2}×</text>"#
        )?;
    }
    writeln!(
        svg,
        r#"<path class="even" d="M{even:.1} {}V{bottom}"/>
<text class="note" x="{even:.1}" y="{}" text-anchor="middle">baseline</text>
</svg>"#,
        TOP - 6.0,
        bottom + 16.0
    )?;
    Ok(svg)
}

fn escape(text: &str) -> String {
    let printable = text.replace(char::is_control, " ");
    printable.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
