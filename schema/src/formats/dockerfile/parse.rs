//! A Dockerfile's instructions, with continued lines joined and here-documents attached.

use crate::shell;
use crate::{FileId, Problem, Span};

const KEYWORDS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER \
    ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR";

pub(super) struct Dockerfile {
    pub instructions: Vec<Instruction>,
    pub comments: Vec<Span>,
    pub escape: char,
    /// The image that a `syntax` directive names to read this file.
    pub syntax: Option<(String, Span)>,
}

pub(super) struct Instruction {
    /// In upper case.
    pub keyword: String,
    /// The leading `--name=value` options, without their dashes.
    pub flags: Vec<(String, String)>,
    pub arguments: String,
    /// Its here-documents, each with the line that ends it.
    pub documents: String,
    pub span: Span,
}

impl Instruction {
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The arguments, if they are written as a JSON array.
    pub(super) fn array(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.arguments).ok()
    }
}

pub(super) fn parse(text: &str, file: FileId) -> Result<Dockerfile, Problem> {
    let mut parsed =
        Dockerfile { instructions: Vec::new(), comments: Vec::new(), escape: '\\', syntax: None };
    let mut lines = text.split_inclusive('\n').scan(0, |start, line| {
        let indent = line.len() - line.trim_start().len();
        let span = Span::new(file, *start + indent..*start + indent + line.trim().len());
        *start += line.len();
        Some((line.strip_suffix('\n').unwrap_or(line), span))
    });
    let mut takes_directives = true;
    let mut pending: Option<(String, Span)> = None;
    while let Some((line, span)) = lines.next() {
        let comment = line.trim_start().strip_prefix('#');
        takes_directives =
            takes_directives && comment.is_some_and(|text| parsed.directive(text, span));
        if comment.is_some() || line.trim().is_empty() {
            parsed.comments.extend(comment.map(|_| span));
            continue;
        }
        let (mut joined, start) = pending.take().unwrap_or((String::new(), span));
        // Two escapes in a row stand for one, and continue nothing.
        let continued = line.trim_end().strip_suffix(parsed.escape);
        let continued = continued.filter(|rest| !rest.ends_with(parsed.escape));
        joined.push_str(continued.unwrap_or(line));
        match continued {
            Some(_) => pending = Some((joined, start.to(span))),
            None => parsed.instructions.push(instruction(&joined, start.to(span), &mut lines)?),
        }
    }
    if let Some((joined, span)) = pending {
        parsed.instructions.push(instruction(&joined, span, &mut lines)?);
    }
    Ok(parsed)
}

impl Dockerfile {
    /// Whether `comment` is a parser directive.
    fn directive(&mut self, comment: &str, span: Span) -> bool {
        let Some((name, value)) = comment.split_once('=') else { return false };
        match (name.trim().to_lowercase().as_str(), value.trim()) {
            ("escape", "`") => self.escape = '`',
            ("syntax", image) => self.syntax = Some((image.into(), span)),
            ("escape" | "check", _) => {}
            _ => return false,
        }
        true
    }

    /// Whether Docker's own parser reads it. Another may know more instructions.
    pub(super) fn is_standard(&self) -> bool {
        self.syntax.as_ref().is_none_or(|(image, _)| {
            image.strip_prefix("docker.io/").unwrap_or(image).starts_with("docker/dockerfile")
        })
    }

    pub(super) fn refuse_unknown_instructions(&self) -> Result<(), Problem> {
        let is_unknown = |it: &&Instruction| !KEYWORDS.split(' ').any(|known| known == it.keyword);
        let Some(unknown) = self.instructions.iter().find(is_unknown) else { return Ok(()) };
        let help = format!("to continue the line before, end that with `{}`", self.escape);
        Err(Problem::at(unknown.span, "this line starts with no Dockerfile instruction").help(help))
    }
}

fn instruction<'a>(
    line: &str,
    mut span: Span,
    lines: &mut impl Iterator<Item = (&'a str, Span)>,
) -> Result<Instruction, Problem> {
    let (keyword, mut rest) = first_word(line.trim());
    let (keyword, mut flags, mut documents) = (keyword.to_uppercase(), Vec::new(), String::new());
    while let Some(flag) = rest.strip_prefix("--") {
        let (flag, next) = first_word(flag);
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        flags.push((name.into(), value.replace(['"', '\''], "")));
        rest = next;
    }
    let takes_documents = matches!(&*keyword, "RUN" | "COPY" | "ADD" | "ONBUILD");
    let words = if takes_documents && !rest.starts_with('[') {
        shell::split_quoted(rest, '\\')
    } else {
        Vec::new()
    };
    for (index, word) in words.iter().enumerate() {
        let opener = word.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let Some(name) = opener.strip_prefix("<<").filter(|name| !name.contains('<')) else {
            continue;
        };
        let (strips_tabs, name) = name.strip_prefix('-').map_or((false, name), |name| (true, name));
        let name = if name.is_empty() { words.get(index + 1).unwrap_or(&name) } else { name };
        let Some(name) = shell::split(name, '\\', "$").pop() else { continue };
        loop {
            let (line, place) = lines.next().ok_or_else(|| {
                Problem::at(span, "this here-document never ends")
                    .help("end it with a line that holds only the word after `<<`")
            })?;
            documents.extend(["\n", line]);
            if name == if strips_tabs { line.trim_start_matches('\t') } else { line } {
                span = span.to(place);
                break;
            }
        }
    }
    Ok(Instruction { keyword, flags, arguments: rest.into(), documents, span })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
