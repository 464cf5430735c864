//! Finds the node and the word at the editor's cursor, in text that is still being typed.

use std::ops::Range;
use std::path::Path;

use super::MAX_BYTES;
use super::lexer::{Kind, tokens};
use crate::Sources;

#[derive(Default)]
pub(crate) struct Cursor<'a> {
    /// The nodes whose blocks are open, outermost first.
    pub parents: Vec<&'a str>,
    /// `None` where a node's name belongs.
    pub node: Option<&'a str>,
    /// How many arguments come before.
    pub arguments: usize,
    pub properties: Vec<&'a str>,
    /// The property whose value belongs here.
    pub key: Option<&'a str>,
    /// The word that the place is in, which may be empty.
    pub word: Range<usize>,
}

impl<'a> Cursor<'a> {
    /// `None` in a comment. Only the text before `offset` must be valid.
    pub(crate) fn at(text: &'a str, offset: usize) -> Option<Self> {
        let (before, after) = text.split_at_checked(offset).filter(|_| offset <= MAX_BYTES)?;
        let file = Sources::default().add(Path::new(""), String::new());
        let mut typed = before.replace('\r', " ").replace('\u{FEFF}', "   ");
        // Half a keyword would be taken for a comment.
        if let Some(start) = before.trim_end_matches(char::is_alphabetic).strip_suffix('#') {
            typed.replace_range(start.len()..=start.len(), "_");
        }
        let read = |end: &str| tokens(file, &(typed.clone() + end), &mut Vec::new()).ok();
        // One more letter, so that a token lies at the place even if nothing is typed yet.
        let (mut all, is_in_string) =
            read("x").map(|all| (all, false)).or_else(|| Some((read("x\"")?, true)))?;
        let last =
            all.pop().filter(|last| last.range.end > offset && last.kind != Kind::Comment)?;
        let rest = match is_in_string {
            true => after
                .find(['"', '\r', '\n'])
                .map_or(0, |at| after[..=at].rfind('"').map_or(0, |at| at + 1)),
            false => after
                .find(|c: char| c.is_whitespace() || "{};=\"".contains(c))
                .unwrap_or(after.len()),
        };

        let mut cursor = Self { word: last.range.start..offset + rest, ..Self::default() };
        let mut previous = "";
        for token in all {
            let word = text.get(token.range)?.trim_matches('"');
            match token.kind {
                Kind::Comment | Kind::Continuation | Kind::Slashdash => continue,
                Kind::Open | Kind::Close | Kind::End => {
                    let Self { mut parents, node, word, .. } = cursor;
                    match token.kind {
                        Kind::Open => parents.push(node?),
                        Kind::Close => _ = parents.pop(),
                        _ => {}
                    }
                    cursor = Self { parents, word, ..Self::default() };
                }
                Kind::Equals => {
                    cursor.arguments = cursor.arguments.saturating_sub(1);
                    cursor.properties.push(previous);
                    cursor.key = Some(previous);
                }
                _ if cursor.node.is_none() => cursor.node = Some(word),
                _ => cursor.arguments += usize::from(cursor.key.take().is_none()),
            }
            previous = word;
        }
        Some(cursor)
    }
}
