//! Reads pictures back, with an XML parser and with Graphviz.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node, ParsingOptions};

/// The lines of text of any SVG.
pub fn lines(svg: &str) -> Result<Vec<String>> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(svg, options)?;
    let texts = document.descendants().filter(|node| node.has_tag_name("text"));
    // Graphviz keeps a run of spaces by making them non-breaking.
    Ok(texts.map(|node| node.text().unwrap_or_default().replace('\u{a0}', " ")).collect())
}

/// The width and height of one of our pictures, which must be only boxes and text, all within it.
pub fn size(svg: &str) -> Result<(f64, f64)> {
    let document = Document::parse(svg)?;
    let number = |node: Node<'_, '_>, name| -> Result<f64> {
        Ok(node.attribute(name).unwrap_or("0").parse()?)
    };
    let root = document.root_element();
    let (width, height) = (number(root, "width")?, number(root, "height")?);
    for node in root.descendants().skip(1).filter(Node::is_element) {
        ensure!(matches!(node.tag_name().name(), "rect" | "text"), "{node:?} is no box or text");
        // A character of a monospace font is 0.6 of the font's size.
        let length = node.text().map_or(0.0, |text| text.chars().count() as f64 * 7.2);
        let right = number(node, "x")? + number(node, "width")? + length;
        let bottom = number(node, "y")? + number(node, "height")?;
        ensure!(right <= width && bottom <= height, "{node:?} is outside the picture");
    }
    Ok((width, height))
}

pub fn has_graphviz() -> bool {
    Command::new("dot").arg("-V").output().is_ok()
}

/// The lines of text that Graphviz draws. A warning is a failure.
pub fn drawn(dot: &str) -> Result<Vec<String>> {
    let mut command = Command::new("dot");
    command.arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    child.stdin.take().context("no pipe")?.write_all(dot.as_bytes())?;
    let output = child.wait_with_output()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && complaints.is_empty(), "dot: {complaints}");
    lines(&String::from_utf8(output.stdout)?)
}
