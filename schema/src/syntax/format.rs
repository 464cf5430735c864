//! Formats KDL. Only the space between tokens and the `;` between nodes ever change.

use std::path::Path;

use super::lexer::{Kind, Token, tokens};
use super::{MAX_BYTES, Node, parse, read};
use crate::{FileId, Files, Problem, Sources, Span};

/// A block written on one line stays there if it ends by this column.
const WIDTH: usize = 100;
const INDENT: &str = "    ";

/// Reads the KDL file at `path` into `sources`, and returns the formatted text or the errors.
pub fn format(
    files: &dyn Files,
    path: &Path,
    sources: &mut Sources,
) -> Result<(FileId, String), Vec<Problem>> {
    let mut problems = Vec::new();
    let document = read(files, path, sources, &mut problems).filter(|_| problems.is_empty());
    let Some(document) = document else { return Err(problems) };
    let (file, text) = (document.file, &sources.get(document.file).text);
    let tokens = tokens(file, text, &mut problems).map_err(|problem| vec![problem])?;
    let formatted = Printer { text, ..Printer::default() }.document(&tokens);

    // Indentation and line ends count towards the limits, so the result may not be readable.
    let again = (formatted.len() <= MAX_BYTES).then(|| parse(file, &formatted, &mut problems));
    if again.flatten().is_none_or(|again| meaning(&again.nodes) != meaning(&document.nodes)) {
        let message = "once formatted, this file would be too large or would read differently";
        let problem = Problem::at(Span::new(file, 0..0), message);
        return Err(vec![problem.help("split it, and `import` the parts")]);
    }
    Ok((file, formatted))
}

/// The nodes without their places. As text, because `#nan` does not equal itself.
fn meaning(nodes: &[Node]) -> String {
    let describe = |node: &Node| {
        let arguments: Vec<_> = node.arguments.iter().map(|argument| &argument.value).collect();
        let properties: Vec<_> =
            node.properties.iter().map(|(key, value)| (&key.value, &value.value)).collect();
        format!("{:?}{arguments:?}{properties:?}{{{}}}", node.name.value, meaning(&node.children))
    };
    nodes.iter().map(describe).collect()
}

#[derive(Default)]
struct Printer<'a> {
    text: &'a str,
    out: String,
    depth: usize,
    /// The last token that was printed.
    previous: Option<Kind>,
    /// How many line ends the author wrote since then.
    line_ends: usize,
    /// After a `;` or a `{`, the next node starts a line whether or not it did.
    owes_line_end: bool,
}

impl<'a> Printer<'a> {
    fn written(&self, token: &Token) -> &'a str {
        &self.text[token.range.clone()]
    }

    fn document(mut self, mut tokens: &[Token]) -> String {
        while let [token, rest @ ..] = tokens {
            let mut taken = 1;
            match token.kind {
                Kind::End if self.written(token) == ";" => self.owes_line_end = true,
                Kind::End => self.line_ends += 1,
                Kind::Open => taken = self.open(tokens),
                Kind::Close => {
                    self.depth = self.depth.saturating_sub(1);
                    self.owes_line_end = true;
                    self.print(Kind::Close, "}");
                }
                Kind::Comment => self.comment(token, rest.first()),
                Kind::Continuation => {
                    let line = self.written(token).trim_end_matches('\n');
                    self.print(token.kind, if line.trim_end() == "\\" { "\\" } else { line });
                }
                _ => self.print(token.kind, self.written(token)),
            }
            tokens = &tokens[taken..];
        }
        if !self.out.is_empty() {
            self.out.push('\n');
        }
        self.out
    }

    /// Prints the whole block if it stays on one line, else its `{`. Gives the tokens that it took.
    fn open(&mut self, tokens: &[Token]) -> usize {
        self.print(Kind::Open, "");
        let column = self.out.chars().rev().take(WIDTH).take_while(|c| *c != '\n').count();
        let fits = |line: &str| line == "{}" || column + line.chars().count() <= WIDTH;
        if let Some((line, taken)) = self.on_one_line(tokens).filter(|(line, _)| fits(line)) {
            self.out += &line;
            self.previous = Some(Kind::Close);
            return taken;
        }
        self.out.push('{');
        self.depth += 1;
        self.owes_line_end = true;
        1
    }

    /// The block that `tokens` start with, and how many they are, if it was written on one line.
    fn on_one_line(&self, tokens: &[Token]) -> Option<(String, usize)> {
        let (mut line, mut previous, mut depth) = (String::new(), None, 0usize);
        for (index, token) in tokens.iter().enumerate() {
            if self.written(token).contains('\n') {
                return None;
            }
            let next = tokens.get(index + 1).map(|next| next.kind);
            match token.kind {
                Kind::Open => depth += 1,
                Kind::Close => depth -= 1,
                Kind::End if previous == Some(Kind::Open) => continue,
                Kind::End if matches!(next, Some(Kind::End | Kind::Close)) => continue,
                _ => {}
            }
            line += previous.map_or("", |previous| space(previous, token.kind));
            line += self.written(token);
            previous = Some(token.kind);
            if depth == 0 {
                return Some((line, index + 1));
            }
        }
        None
    }

    fn comment(&mut self, comment: &Token, next: Option<&Token>) {
        let ends_line = next.is_none_or(|next| self.written(next) == "\n");
        let follows_text =
            self.line_ends == 0 && self.previous.is_some_and(|kind| kind != Kind::Continuation);
        if !(ends_line && follows_text) {
            return self.print(Kind::Comment, self.written(comment));
        }
        // Authors line up the comments at the ends of neighbouring lines.
        let before = self.text[..comment.range.start].bytes().rev();
        self.out += &" ".repeat(before.take_while(|byte| *byte == b' ').count().max(1));
        self.out += self.written(comment);
        self.previous = Some(Kind::Comment);
    }

    fn print(&mut self, kind: Kind, written: &str) {
        let line_ends = std::mem::take(&mut self.line_ends);
        let starts_line = std::mem::take(&mut self.owes_line_end) || line_ends > 0;
        match self.previous.replace(kind) {
            None => {}
            Some(Kind::Continuation) if !starts_line => self.new_line("\n", self.depth + 1),
            Some(previous) if !starts_line => self.out += space(previous, kind),
            Some(previous) => {
                // After a `\`, it takes an empty line to end the node.
                let has_gap = previous == Kind::Continuation || line_ends > 1;
                let keeps_gap = has_gap && previous != Kind::Open && kind != Kind::Close;
                self.new_line(if keeps_gap { "\n\n" } else { "\n" }, self.depth);
            }
        }
        self.out += written;
    }

    fn new_line(&mut self, line_ends: &str, depth: usize) {
        self.out += line_ends;
        self.out += &INDENT.repeat(depth);
    }
}

/// What stands between two tokens on one line.
fn space(before: Kind, after: Kind) -> &'static str {
    match (before, after) {
        (_, Kind::End) | (Kind::Open, Kind::Close) => "",
        (Kind::Comment, _) | (_, Kind::Comment | Kind::Continuation) => " ",
        (Kind::Slashdash | Kind::Equals, _) | (_, Kind::Equals) => "",
        _ => " ",
    }
}

#[cfg(test)]
mod tests;
