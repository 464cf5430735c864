//! Splits KDL into tokens in one pass, and explains the ones that are malformed.

use std::ops::Range;

use kdl::KdlEntry;

use crate::{FileId, Problem, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    String,
    /// A number or a keyword.
    Scalar,
    /// Meant as a value, and already reported.
    Malformed,
    Equals,
    Open,
    Close,
    /// A line end or `;`.
    End,
    Slashdash,
    Comment,
    /// A `\`, with the rest of its line and the line's end.
    Continuation,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub range: Range<usize>,
}

/// Malformed values go to `problems`. It fails only if the end of a token cannot be found.
pub(super) fn tokens(
    file: FileId,
    text: &str,
    problems: &mut Vec<Problem>,
) -> Result<Vec<Token>, Problem> {
    let mut lexer = Lexer { file, text, at: 0, problems };
    if let Some((at, character)) = text.char_indices().find(|(_, character)| is_hidden(*character))
    {
        let code = u32::from(character);
        let message =
            format!("invisible character U+{code:04X}, which can hide text from a review");
        return Err(lexer
            .problem(at..at + character.len_utf8(), message)
            .help(format!("remove it, or write `\\u{{{code:x}}}` inside a quoted string")));
    }
    let mut tokens = Vec::new();
    while let Some(first) = lexer.rest().chars().next() {
        let start = lexer.at;
        if let Some(kind) = lexer.token(first)? {
            tokens.push(Token { kind, range: start..lexer.at });
        }
    }
    Ok(tokens)
}

/// What KDL forbids, and the line ends that it knows but most viewers do not show.
fn is_hidden(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character, '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}')
        || matches!(character, '\u{2066}'..='\u{2069}' | '\u{FEFF}')
}

struct Lexer<'a> {
    file: FileId,
    text: &'a str,
    at: usize,
    problems: &'a mut Vec<Problem>,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn problem(&self, range: Range<usize>, message: impl Into<String>) -> Problem {
        Problem::at(Span::new(self.file, range), message)
    }

    fn malformed(&mut self, problem: Problem) -> Kind {
        self.problems.push(problem);
        Kind::Malformed
    }

    fn skip_line(&mut self) {
        self.at += self.rest().find('\n').unwrap_or(self.rest().len());
    }

    fn token(&mut self, first: char) -> Result<Option<Kind>, Problem> {
        let rest = self.rest();
        let after_hashes = rest.strip_prefix('r').unwrap_or(rest).trim_start_matches('#');
        let (kind, length) = match first {
            '\n' | ';' => (Some(Kind::End), 1),
            '{' => (Some(Kind::Open), 1),
            '}' => (Some(Kind::Close), 1),
            '=' => (Some(Kind::Equals), 1),
            _ if first.is_whitespace() => (None, first.len_utf8()),
            '/' if rest.starts_with("/-") => (Some(Kind::Slashdash), 2),
            '/' if rest.starts_with("//") => {
                (Some(Kind::Comment), rest.find('\n').unwrap_or(rest.len()))
            }
            '/' if rest.starts_with("/*") => {
                return self.block_comment().map(|()| Some(Kind::Comment));
            }
            '\\' => return self.continuation().map(|()| Some(Kind::Continuation)),
            '"' => return self.quoted().map(Some),
            '#' | 'r' if after_hashes.starts_with('"') => return self.raw().map(Some),
            '#' if !is_keyword_like(rest) => {
                let problem = self.problem(self.at..self.at + 1, "`#` does not start a comment");
                let problem = problem.help("KDL comments start with `//`");
                // In `colour=#fff` it was meant as a value.
                let certain = !self.text[..self.at].trim_end_matches(' ').ends_with('=');
                self.problems.push(if certain { problem.fix("//") } else { problem });
                self.skip_line();
                (None, 0)
            }
            _ => return Ok(Some(self.word())),
        };
        self.at += length;
        Ok(kind)
    }

    fn block_comment(&mut self) -> Result<(), Problem> {
        let (start, bytes, mut depth) = (self.at, self.text.as_bytes(), 0usize);
        while let Some(pair) = bytes.get(self.at..self.at + 2) {
            match pair {
                b"/*" => depth += 1,
                b"*/" => depth -= 1,
                _ => {
                    self.at += 1;
                    continue;
                }
            }
            self.at += 2;
            if depth == 0 {
                return Ok(());
            }
        }
        Err(self
            .problem(start..start + 2, "this comment is never closed")
            .help("end it with `*/`; comments nest, so each `/*` inside needs its own"))
    }

    fn continuation(&mut self) -> Result<(), Problem> {
        let start = self.at;
        self.at += 1;
        loop {
            let rest = self.rest().trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
            self.at = self.text.len() - rest.len();
            if rest.starts_with("/*") {
                self.block_comment()?;
            } else if rest.starts_with("//") {
                self.skip_line();
            } else if rest.is_empty() || rest.starts_with('\n') {
                self.at += rest.len().min(1);
                return Ok(());
            } else {
                return Err(self
                    .problem(start..start + 1, "`\\` continues a node only at the end of a line")
                    .help("put a value that holds `\\` in a raw string: #\"…\"#"));
            }
        }
    }

    fn quoted(&mut self) -> Result<Kind, Problem> {
        let start = self.at;
        let quote = if self.rest().starts_with("\"\"\"") { "\"\"\"" } else { "\"" };
        self.at += quote.len();
        while !self.rest().starts_with(quote) {
            let mut characters = self.rest().chars();
            match characters.next() {
                Some('\\') if self.rest()[1..].starts_with(char::is_whitespace) => {
                    characters = characters.as_str().trim_start().chars();
                }
                Some('\\') => _ = characters.next(),
                Some(character) if character != '\n' || quote.len() == 3 => {}
                _ => return Err(self.unclosed(start, quote)),
            }
            self.at = self.text.len() - characters.as_str().len();
        }
        self.at += quote.len();
        Ok(self.checked_string(start))
    }

    fn raw(&mut self) -> Result<Kind, Problem> {
        let start = self.at;
        let is_version_1 = self.rest().starts_with('r');
        let opening = &self.rest()[usize::from(is_version_1)..];
        let quoted = opening.trim_start_matches('#');
        let hashes = &opening[..opening.len() - quoted.len()];
        let quote = if !is_version_1 && quoted.starts_with("\"\"\"") { "\"\"\"" } else { "\"" };
        let (closing, body) = (format!("{quote}{hashes}"), &quoted[quote.len()..]);
        let length = body.find(&closing).ok_or_else(|| self.unclosed(start, &closing))?;
        self.at = self.text.len() - body.len() + length + closing.len();
        if !is_version_1 {
            return Ok(self.checked_string(start));
        }
        let (body, hashes) = (&body[..length], if hashes.is_empty() { "#" } else { hashes });
        let problem = self
            .problem(start..self.at, "this raw string has KDL 1 syntax")
            .help("KDL 2 drops the `r`: #\"…\"#");
        let certain = !body.contains('\n');
        let fixed = format!("{hashes}\"{body}\"{hashes}");
        Ok(self.malformed(if certain { problem.fix(fixed) } else { problem }))
    }

    fn unclosed(&self, start: usize, closing: &str) -> Problem {
        self.problem(start..start + 1, "this string is never closed").help(format!(
            "end it with `{closing}`; a multi-line string goes between two lines of `\"\"\"`"
        ))
    }

    fn checked_string(&mut self, start: usize) -> Kind {
        let written = &self.text[start..self.at];
        if !written.contains(['\\', '\n', '#']) && !written.starts_with("\"\"\"")
            || KdlEntry::parse(written).is_ok()
        {
            return Kind::String;
        }
        let problem = |message| self.problem(start..self.at, message);
        let without_slash_escapes = written.replace("\\/", "/");
        let problem = if !written.contains("\\\\")
            && KdlEntry::parse(&without_slash_escapes).is_ok()
        {
            problem("`\\/` is an escape only in KDL 1").help("write `/`").fix(without_slash_escapes)
        } else if written.contains('\n') || written.contains("\"\"\"") {
            problem("this multi-line string is malformed").help(
                "start the text on the line after `\"\"\"`, indent every line at least as far \
                 as the closing `\"\"\"`, and double each `\\`",
            )
        } else {
            problem("this string has an unknown escape")
                .help("write `\\\\` for a backslash, or use a raw string: #\"…\"#")
        };
        self.malformed(problem)
    }

    /// Takes all that was plainly meant as one bare value, even where KDL would stop sooner.
    fn word(&mut self) -> Kind {
        let (start, rest) = (self.at, self.rest());
        let ends = |(at, character): &(usize, char)| match character {
            '{' | '}' | ';' | '=' | '"' => true,
            '\\' => rest[at + 1..].chars().next().is_none_or(char::is_whitespace),
            // `https://host` and `src/*` would otherwise lose their ends to a comment.
            '/' if rest[*at..].starts_with("//") => !rest[..*at].contains([':', '/']),
            '/' if rest[*at..].starts_with("/*") => {
                let line = rest[at + 2..].bytes().take(200).take_while(|byte| *byte != b'\n');
                line.collect::<Vec<_>>().windows(2).any(|pair| pair == b"*/")
                    && !rest[..*at].contains('/')
            }
            _ => character.is_whitespace(),
        };
        let end = rest.char_indices().skip(1).take(4096).find(ends).map(|(at, _)| at);
        let word = &rest[..end.unwrap_or_else(|| rest.floor_char_boundary(4096))];
        self.at += word.len();

        let problem = |message: &str| self.problem(start..self.at, message);
        let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
        let numeric = unsigned
            .strip_prefix('.')
            .unwrap_or(unsigned)
            .starts_with(|c: char| c.is_ascii_digit());
        let problem = match word {
            "true" | "false" | "null" | "inf" | "-inf" | "nan" => {
                problem(&format!("`{word}` is written `#{word}` in KDL 2")).fix(format!("#{word}"))
            }
            "#true" | "#false" | "#null" | "#inf" | "#-inf" | "#nan" => return Kind::Scalar,
            _ if word.starts_with('#') => {
                problem("unknown keyword").help("use `#true` or `#false`")
            }
            _ if word.starts_with('(') => {
                problem("envc has no type annotations").help("remove the part in parentheses")
            }
            _ if word.starts_with(['\'', '‘', '“', '”']) => {
                problem("strings take straight double quotes").help("write \"…\"")
            }
            _ if word.contains(['/', '\\', '(', ')', '[', ']', '#']) || numeric => {
                let plain = word.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-._".contains(&b));
                if plain && KdlEntry::parse(word).is_ok() {
                    return Kind::Scalar;
                }
                let problem = problem("this value needs quotes");
                if word.contains(['[', ']']) {
                    problem.help("quote it; a list is written as several values, with no brackets")
                } else {
                    problem.fix(format!("\"{}\"", word.replace('\\', "\\\\")))
                }
            }
            _ => return Kind::String,
        };
        self.malformed(problem)
    }
}

fn is_keyword_like(rest: &str) -> bool {
    let start = rest[1..].chars().take(5).collect::<String>().to_lowercase();
    ["true", "false", "null", "inf", "-inf", "nan"].iter().any(|word| start.starts_with(word))
}
