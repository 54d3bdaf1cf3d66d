//! Makes any text safe to show, and fits it to a picture's boxes.

use unicode_width::UnicodeWidthChar;

/// The widest line of a picture.
const COLUMNS: usize = 72;
/// The most lines that one text is wrapped into.
const WRAPS: usize = 4;
/// The most of a segment's lines that a picture lists.
const NODES: usize = 12;

/// Spells out the characters that would break a line, reorder it, drive a terminal or be refused
/// by XML.
pub(super) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let is_special = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if c.is_control() || is_special || matches!(c, '\u{fffe}' | '\u{ffff}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(super) fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Combining marks take no room, but they count, so that a line's size in bytes has a limit too.
fn columns(c: char) -> usize {
    c.width().unwrap_or(1).max(1)
}

pub(super) fn width(line: &str) -> usize {
    line.chars().map(columns).sum()
}

/// Breaks a text into a few lines, at spaces where it can, and drops what is left.
pub(super) fn wrap(mut text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    loop {
        let mut used = 0;
        let overflow = text.char_indices().find(|&(_, c)| {
            used += columns(c);
            used > COLUMNS
        });
        let Some((end, _)) = overflow else {
            lines.push(text.into());
            return lines;
        };
        if lines.len() + 1 == WRAPS {
            lines.push(format!("{}…", &text[..end]));
            return lines;
        }
        let space = text[..end].rfind(' ').filter(|&space| space > end / 2);
        lines.push(text[..space.unwrap_or(end)].into());
        text = &text[space.map_or(end, |space| space + 1)..];
    }
}

pub(super) fn wrap_all(texts: &[String]) -> Vec<String> {
    texts.iter().flat_map(|text| wrap(text)).collect()
}

/// A segment's lines, or its first and last ones if they are many.
pub(super) fn abridge(nodes: &[String]) -> Vec<String> {
    if nodes.len() <= NODES {
        return wrap_all(nodes);
    }
    let (first, last) = (&nodes[..NODES - 3], &nodes[nodes.len() - 2..]);
    let gap = format!("… {} more lines", nodes.len() - first.len() - last.len());
    [wrap_all(first), vec![gap], wrap_all(last)].concat()
}
