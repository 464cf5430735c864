//! Checks the structure of the tokens, and keeps only those that mean something.

use std::collections::BTreeSet;
use std::iter::Peekable;

use super::lexer::{Kind, Token, tokens};
use crate::{FileId, Problem, Span};

const MAX_DEPTH: usize = 16;
const MAX_TOKENS: usize = 100_000;

/// Text that is safe to parse. Offsets are those of the original.
pub(super) struct Screened {
    pub text: String,
    /// Where a placeholder stands for a malformed value.
    pub malformed: BTreeSet<usize>,
}

pub(super) fn screen(file: FileId, text: &str, problems: &mut Vec<Problem>) -> Option<Screened> {
    let kept = tokens(file, text, problems).and_then(|mut tokens| {
        tokens.retain(|token| !matches!(token.kind, Kind::Comment | Kind::Continuation));
        if let Some(token) = tokens.get(MAX_TOKENS) {
            let span = Span::new(file, token.range.clone());
            let problem = Problem::at(span, "this file has more than 100,000 words and lines");
            return Err(problem.help("split it, and `import` the parts"));
        }
        let mut screen = Screen { file, tokens: tokens.into_iter().peekable(), kept: Vec::new() };
        screen.nodes(0)?;
        match screen.tokens.next() {
            Some(stray) => Err(screen.problem(&stray, "this `}` has no matching `{`", "remove it")),
            None => Ok(screen.kept),
        }
    });
    let kept = kept.map_err(|problem| problems.push(problem)).ok()?;

    let mut screened = Screened { text: String::new(), malformed: BTreeSet::new() };
    for Token { kind, range } in kept {
        screened.text.extend(std::iter::repeat_n(' ', range.start - screened.text.len()));
        match kind {
            Kind::Malformed => {
                screened.malformed.insert(range.start);
                screened.text.extend(std::iter::repeat_n('_', range.len()));
            }
            Kind::End => screened.text.push('\n'),
            _ => screened.text.push_str(&text[range]),
        }
    }
    Some(screened)
}

struct Screen {
    file: FileId,
    tokens: Peekable<std::vec::IntoIter<Token>>,
    kept: Vec<Token>,
}

impl Screen {
    fn problem(&self, token: &Token, message: &str, help: &str) -> Problem {
        Problem::at(Span::new(self.file, token.range.clone()), message).help(help)
    }

    fn take(&mut self, kind: Kind) -> Option<Token> {
        self.tokens.next_if(|token| token.kind == kind)
    }

    fn nodes(&mut self, depth: usize) -> Result<(), Problem> {
        while let Some(first) = self.tokens.next_if(|token| token.kind != Kind::Close) {
            match first.kind {
                Kind::End => {}
                Kind::Slashdash => self.skipped(&first, |this, name| this.node(name, depth))?,
                _ => self.node(first, depth)?,
            }
        }
        Ok(())
    }

    /// Reads what `/-` comments out, and drops it.
    fn skipped(
        &mut self,
        slashdash: &Token,
        read: impl FnOnce(&mut Self, Token) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        while self.take(Kind::End).is_some() {}
        let next = self.tokens.next_if(|next| !matches!(next.kind, Kind::Close | Kind::Slashdash));
        let next =
            next.ok_or_else(|| self.problem(slashdash, "`/-` comments out nothing", "remove it"))?;
        let length = self.kept.len();
        read(self, next)?;
        self.kept.truncate(length);
        Ok(())
    }

    fn node(&mut self, name: Token, depth: usize) -> Result<(), Problem> {
        match name.kind {
            Kind::String | Kind::Malformed => self.kept.push(name),
            Kind::Open => {
                let help = "put `{` on the same line as the node that it belongs to";
                return Err(self.problem(&name, "this block belongs to no node", help));
            }
            _ => {
                let help = "to continue the node above, end its line with `\\`";
                return Err(self.problem(&name, "expected the name of a node", help));
            }
        }
        let mut has_children = false;
        while let Some(token) = self.tokens.next_if(|token| token.kind != Kind::Close) {
            match token.kind {
                Kind::End => {
                    self.kept.push(token);
                    break;
                }
                Kind::Slashdash => self.skipped(&token, |this, next| this.part(next, depth))?,
                _ if has_children => {
                    let help = "start a new line, or write `;` after the `}`";
                    return Err(self.problem(&token, "nothing may follow a node's block", help));
                }
                _ => {
                    has_children = token.kind == Kind::Open;
                    self.part(token, depth)?;
                }
            }
        }
        Ok(())
    }

    /// An argument, a property or a block.
    fn part(&mut self, first: Token, depth: usize) -> Result<(), Problem> {
        if first.kind == Kind::Open {
            return self.block(first, depth);
        }
        if first.kind == Kind::Equals {
            let help = "a node's values follow it with no `=`; quote a value that holds one";
            return Err(self.problem(&first, "this `=` follows no property name", help));
        }
        if self.kept.last().is_some_and(|last| last.range.end == first.range.start) {
            let help = "add a space, or write `\\\"` for a quote inside a string";
            return Err(self.problem(&first, "no space before this value", help));
        }
        let equals = self.take(Kind::Equals);
        if equals.is_some() && first.kind == Kind::Scalar {
            return Err(self.problem(&first, "a property's name must be a string", "quote it"));
        }
        self.kept.push(first);
        if let Some(equals) = equals {
            let is_value =
                |token: &Token| matches!(token.kind, Kind::String | Kind::Scalar | Kind::Malformed);
            let value = self.tokens.next_if(is_value).ok_or_else(|| {
                self.problem(&equals, "this property has no value", "write `\"\"` for an empty one")
            })?;
            self.kept.extend([equals, value]);
        }
        Ok(())
    }

    fn block(&mut self, open: Token, depth: usize) -> Result<(), Problem> {
        if depth == MAX_DEPTH {
            let help = "no envc node needs more than four levels; look for a missing `}`";
            return Err(self.problem(&open, "blocks nest more than 16 deep", help));
        }
        self.kept.push(open.clone());
        self.nodes(depth + 1)?;
        let close = self.take(Kind::Close).ok_or_else(|| {
            self.problem(&open, "this block is never closed", "add the missing `}`, here or inside")
        })?;
        self.kept.push(close);
        Ok(())
    }
}
