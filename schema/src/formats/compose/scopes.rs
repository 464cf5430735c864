//! Which services a waiver in a Compose file covers.

use std::collections::BTreeMap;

use crate::formats::reader::File;
use crate::formats::tree::Node;
use crate::model::Waiver;
use crate::{FileId, Span, Spanned};

type Waivers = Vec<Spanned<Waiver>>;

#[derive(Default)]
pub(super) struct Scopes {
    /// By the place of the service's name.
    services: BTreeMap<Span, Waivers>,
    /// In an `x-` block: for the services that use something from it.
    blocks: BTreeMap<Span, Waivers>,
    /// Anywhere else: for the services that the file has a part in.
    files: BTreeMap<FileId, Waivers>,
}

impl Scopes {
    pub(super) fn add(&mut self, file: &File, documents: &[Node], waivers: Waivers) {
        let sections = documents.iter().filter_map(|root| root.get("services"));
        let mut services: Vec<_> = sections.flat_map(Node::entries).collect();
        services.sort_by_key(|(_, key, _)| *key);
        let blocks: Vec<_> = documents.iter().flat_map(Node::entries).collect();
        for waiver in waivers {
            let block = owner(file, &blocks, waiver.span, false);
            let scope = match (owner(file, &services, waiver.span, true), block) {
                (Some((_, key, _)), _) => self.services.entry(key).or_default(),
                (_, Some((name, _, node))) if name.starts_with("x-") => {
                    self.blocks.entry(node.span).or_default()
                }
                _ => self.files.entry(file.id).or_default(),
            };
            scope.push(waiver);
        }
    }

    /// `names` are the places that define the service or one that it extends.
    pub(super) fn covering(&self, service: &Node, names: &[Span], named: &[FileId]) -> Waivers {
        let own = names.iter().filter_map(|name| self.services.get(name));
        let blocks = self.blocks.iter().filter(|(block, _)| service.draws_on(**block));
        let files = self.files.iter().filter(|(file, _)| {
            named.contains(file) || names.iter().any(|name| name.file == **file)
        });
        let shared = blocks.map(|(_, waivers)| waivers).chain(files.map(|(_, waivers)| waivers));
        own.chain(shared).flatten().cloned().collect()
    }
}

type Entry<'a> = (&'a str, Span, &'a Node);

/// The entry that a comment is inside. With `may_lead`, also the one that it stands just above.
fn owner<'a>(
    file: &File,
    entries: &[Entry<'a>],
    comment: Span,
    may_lead: bool,
) -> Option<Entry<'a>> {
    let line_before = |at: usize| file.text[..at].rsplit('\n').next().unwrap_or_default();
    let only_comments = |from: usize, to: usize| {
        let mut lines = file.text.get(from..to).unwrap_or_default().lines().skip(1);
        lines.all(|line| line.trim().is_empty() || line.trim_start().starts_with('#'))
    };
    let before = line_before(comment.start);
    let column = before.len() - before.trim_start().len();
    let is_trailing = !before.trim_start().starts_with('#');
    let next = entries.partition_point(|(_, key, _)| key.start <= comment.start);
    let inside = entries[..next].last().filter(|(_, key, node)| {
        let is_under = is_trailing || column > line_before(key.start).len();
        comment.start < node.span.end
            || is_under && only_comments(node.span.end.max(key.end), comment.start)
    });
    let above = || {
        let is_next = |(_, key, _): &&Entry| may_lead && only_comments(comment.start, key.start);
        entries.get(next).filter(is_next)
    };
    inside.or_else(above).copied()
}
