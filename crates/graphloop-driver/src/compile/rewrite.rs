//! Turns preprocessed CUDA C++ into C++, where a macro of `builtins.h` cannot. Lines keep their numbers.

use std::ops::Range;

/// Gives `__shared__` variables to the host's thread, and registers each `extern "C"` kernel.
pub(super) fn to_cpp(text: &str) -> String {
    let spans = tokens(text);
    let words: Vec<&str> = spans.iter().map(|span| &text[span.clone()]).collect();
    let mut new: Vec<Option<String>> = vec![None; words.len()];
    // For each open brace, whether it is that of `extern "C"`.
    let (mut braces, mut statement) = (Vec::new(), 0);
    for (at, &word) in words.iter().enumerate() {
        match word {
            "{" => braces.push(at > 0 && words[at - 1] == "\"C\""),
            "}" => _ = braces.pop(),
            "__shared__" => shared(&words, statement, at, &mut new),
            "__launch_bounds__" => new[at..=closing(&words, at + 1)].fill(Some(String::new())),
            "__global__" => {
                new[at] = Some(String::new());
                if braces.contains(&true) || words[statement..at].contains(&"\"C\"") {
                    register(&words, statement, at, &mut new);
                }
            }
            _ => {}
        }
        if matches!(word, "{" | "}" | ";") {
            statement = at + 1;
        }
    }
    let (mut out, mut done) = (String::new(), 0);
    for (span, word) in spans.into_iter().zip(new) {
        if let Some(word) = word {
            out.extend([&text[done..span.start], &word]);
            done = span.end;
        }
    }
    out + &text[done..]
}

/// `extern __shared__ T name[]` becomes a pointer to the launch's own memory.
fn shared(words: &[&str], statement: usize, at: usize, new: &mut [Option<String>]) {
    new[at] = Some("thread_local".into());
    let own = || (statement..words.len()).take_while(|&each| words[each] != ";");
    let Some(keyword) = own().find(|&each| words[each] == "extern") else { return };
    let Some(open) = own().find(|&each| each > at && words[each..].starts_with(&["[", "]"])) else {
        return;
    };
    new[keyword] = Some(String::new());
    new[open - 1] = Some(format!("(*const {})", words[open - 1]));
    new[open..open + 2].fill(Some(String::new()));
    if let Some(last) = own().last() {
        let word = new[last].get_or_insert_with(|| words[last].into());
        *word += " = ::imitation::DynamicShared()";
    }
}

/// The kernel is renamed, since the C library may have a function of its name.
fn register(
    words: &[&str],
    statement: usize,
    mut at: usize,
    new: &mut [Option<String>],
) -> Option<()> {
    let name = loop {
        at += words.get(at..)?.iter().position(|&word| word == "(")?;
        match words[at - 1] {
            "__launch_bounds__" | "__attribute__" => at = closing(words, at) + 1,
            name => break name,
        }
    };
    new[at - 1] = Some(format!("graphloop_kernel_{name}"));
    let body = (closing(words, at)..words.len()).find(|&each| matches!(words[each], "{" | ";"))?;
    let bounds = (statement..body).find(|&each| words[each] == "__launch_bounds__");
    let bounds = bounds.and_then(|it| words.get(it + 2..closing(words, it + 1)));
    let bounds = bounds.map(|bounds| format!(", {}", spaced(bounds))).unwrap_or_default();
    let end = Some(closing(words, body)).filter(|&end| words[body] == "{" && words[end] == "}")?;
    new[end] = Some(format!(
        "}} static ::imitation::Registered<graphloop_kernel_{name}> graphloop_entry_{name}(\"{name}\"{bounds});"
    ));
    Some(())
}

/// Only names are set apart, since an operator such as `<<` is two tokens here.
fn spaced(words: &[&str]) -> String {
    let gap = |word: &str| if word.bytes().all(is_of_name) { " " } else { "" };
    words.iter().flat_map(|&word| [word, gap(word)]).collect()
}

/// The bracket that closes the one at `open`, or else the last token.
fn closing(words: &[&str], open: usize) -> usize {
    let mut depth = 0;
    let closes = |&at: &usize| {
        depth +=
            i32::from(matches!(words[at], "(" | "{")) - i32::from(matches!(words[at], ")" | "}"));
        depth <= 0
    };
    (open..words.len()).find(closes).unwrap_or(words.len() - 1)
}

fn is_of_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Names, numbers, literals and single marks. Line markers and pragmas are left out.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let (bytes, mut spans, mut at) = (text.as_bytes(), Vec::new(), 0);
    let until = |from: usize, end: &str| {
        text[from..].find(end).map_or(text.len(), |it| from + it + end.len())
    };
    while let Some(&first) = bytes.get(at) {
        let start = at;
        at += 1;
        match first {
            b'#' => at = until(at, "\n"),
            b'"' if text[..start].ends_with('R') => {
                let delimiter = text[at..].split('(').next().unwrap_or_default();
                at = until(at, &format!("){delimiter}\""));
            }
            b'"' | b'\'' => {
                while bytes.get(at).is_some_and(|&byte| byte != first && byte != b'\n') {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
                at = bytes.len().min(at + 1);
            }
            _ if is_of_name(first) => {
                let is_part =
                    |&&byte: &&u8| is_of_name(byte) || byte == b'\'' && first.is_ascii_digit();
                at += bytes[at..].iter().take_while(is_part).count();
            }
            _ => {}
        }
        if first != b'#' && !first.is_ascii_whitespace() {
            spans.push(start..at);
        }
    }
    spans
}
