//! Turns bytes into PTX text that a driver takes, or says what they are instead.

use crate::PtxError;
use crate::lex::{Lexer, line};
use crate::module::Module;

/// The most bytes of PTX that are accepted.
pub const MAX_BYTES: usize = 256 << 20;

/// Checks that `bytes` are a whole PTX module, and gives it as ASCII with Unix line ends.
///
/// A byte order mark and trailing NULs are dropped. Other characters than ASCII in comments and
/// file names become `?`, since the assembler refuses them even there.
pub fn decode(bytes: &[u8]) -> Result<String, PtxError> {
    check_size(bytes.len())?;
    if let Some(reason) = other_format(bytes) {
        return Err(PtxError::NotPtx { reason: reason.into() });
    }
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_end_matches(|c: char| c == '\0' || c.is_ascii_whitespace());
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    Module::read(&text)?;

    let nul = text.matches('\0').next();
    let stray = || Lexer::new(&text).find(|token| !token.starts_with('"') && !token.is_ascii());
    if let Some(found) = nul.or_else(stray) {
        let (line, found) = (line(&text, found), found.escape_default());
        return Err(PtxError::NotPtx { reason: format!("line {line} has the character {found}") });
    }
    Ok(if text.is_ascii() { text } else { text.replace(|c: char| !c.is_ascii(), "?") })
}

/// The major and minor number of the module's `.version`.
pub fn isa(text: &str) -> Option<(u32, u32)> {
    let mut lexer = Lexer::new(text);
    lexer.next_if(|token| token == ".version")?;
    let (major, minor) = lexer.next()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Makes the module's `.version` no newer than `newest`. If the code does need the newer ISA, it
/// then fails to assemble.
pub fn limit_isa(text: &mut String, newest: (u32, u32)) {
    if isa(text).is_some_and(|own| own > newest)
        && let Some(version) = Lexer::new(text).nth(1)
    {
        let start = version.as_ptr().addr() - text.as_ptr().addr();
        text.replace_range(start..start + version.len(), &format!("{}.{}", newest.0, newest.1));
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<(), PtxError> {
    if bytes > MAX_BYTES { Err(PtxError::TooLarge { bytes }) } else { Ok(()) }
}

fn other_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x7f, b'E', b'L', b'F', ..] => Some("it is an ELF file, such as a cubin"),
        [0x50, 0xed, 0x55, 0xba, ..] | [0xb1, 0x43, 0x62, 0x46, ..] => Some("it is a fatbin"),
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=0x7f, 0, 1..=0x7f, 0, ..]
        | [0, 1..=0x7f, 0, 1..=0x7f, ..] => Some("it is UTF-16 text; save it as UTF-8"),
        _ => None,
    }
}
