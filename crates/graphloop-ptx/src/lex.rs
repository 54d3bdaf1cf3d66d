//! Splits PTX into tokens, on demand, so that memory does not grow with a module's length.

/// Why reading stopped.
#[derive(Clone, Copy, Debug)]
pub enum Stop<'a> {
    /// The text ended too soon.
    End,
    /// This token is not understood where it stands.
    At(&'a str),
}

pub type Read<'a, T> = Result<T, Stop<'a>>;

/// The tokens of a text: names, numbers, `.directives`, strings and single marks.
///
/// An opcode such as `ld.global.f32` is a name and two directives. A comment that is never closed
/// is the token `/*`.
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

fn continues_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '$' | '%'))
}

/// The value of an integer literal.
pub fn integer(token: &str) -> Option<usize> {
    let token = token.strip_suffix('U').unwrap_or(token);
    match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => usize::from_str_radix(&token[2..], 16).ok(),
        [b'0', b'b' | b'B', ..] => usize::from_str_radix(&token[2..], 2).ok(),
        [b'0', ..] => usize::from_str_radix(token, 8).ok(),
        _ => token.parse().ok(),
    }
}

/// Where `part`, a slice of `text`, begins in it.
pub fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// The line of `text`, counted from 1, on which its slice `part` begins.
pub fn line(text: &str, part: &str) -> usize {
    text[..offset(text, part)].matches('\n').count() + 1
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.clone().next()
    }

    /// The next token, which must exist.
    pub fn token(&mut self) -> Read<'a, &'a str> {
        self.next().filter(|token| *token != "/*").ok_or(Stop::End)
    }

    /// The next token, which must pass `test`.
    pub fn such_that(&mut self, test: impl FnOnce(&str) -> bool) -> Read<'a, &'a str> {
        let token = self.token()?;
        if test(token) { Ok(token) } else { Err(Stop::At(token)) }
    }

    pub fn number(&mut self) -> Read<'a, usize> {
        let token = self.token()?;
        integer(token).ok_or(Stop::At(token))
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: &str) -> bool {
        self.next_if(|next| next == token).is_some()
    }

    pub fn next_if(&mut self, test: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        let mut ahead = self.clone();
        let token = ahead.next().filter(|token| test(token))?;
        *self = ahead;
        Some(token)
    }

    /// A place to pass to [`Self::since`]: the end of the last token taken.
    pub fn mark(&self) -> usize {
        self.at
    }

    pub fn since(&self, mark: usize) -> &'a str {
        &self.text[mark..self.at]
    }

    /// The text from the start of `token` to the end of the last token taken.
    pub fn starting_with(&self, token: &str) -> &'a str {
        self.since(offset(self.text, token))
    }

    /// Takes tokens through the first `end` outside brackets, and gives the text before it.
    pub fn until(&mut self, end: &str) -> Read<'a, &'a str> {
        let start = self.at;
        let mut depth = 0_usize;
        loop {
            let token = self.token()?;
            match token {
                _ if depth == 0 && token == end => {
                    return Ok(&self.text[start..self.at - end.len()]);
                }
                "{" | "(" | "[" => depth += 1,
                "}" | ")" | "]" => depth = depth.checked_sub(1).ok_or(Stop::At(token))?,
                _ => {}
            }
        }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = &self.text[self.at..];
            self.at += match rest.as_bytes() {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(inside) => inside + 4,
                    None => return,
                },
                _ => return,
            };
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let rest = &self.text[self.at..];
        let bytes = rest.as_bytes();
        let run = |from: usize, test: fn(u8) -> bool| {
            from + bytes[from..].iter().take_while(|byte| test(**byte)).count()
        };
        let length = match *bytes.first()? {
            b'/' if rest.starts_with("/*") => {
                self.at = self.text.len();
                return Some(&rest[..2]);
            }
            b'"' => rest[1..].find('"').map_or(rest.len(), |inside| inside + 2),
            b'0'..=b'9' => run(1, |byte| continues_name(byte) || byte == b'.'),
            b'.' => {
                let mut end = run(1, continues_name);
                while rest[end..].starts_with("::") {
                    end = run(end + 2, continues_name);
                }
                end
            }
            byte if continues_name(byte) || byte == b'%' => run(1, continues_name),
            _ => rest.chars().next()?.len_utf8(),
        };
        self.at += length;
        Some(&rest[..length])
    }
}
