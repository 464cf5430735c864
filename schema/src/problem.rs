//! A mistake in the input, with its place and a next step.

use crate::{Span, Spanned};

/// An error that a person can act on.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub message: String,
    pub span: Option<Span>,
    pub help: Option<String>,
    pub fix: Option<Box<Fix>>,
    /// A second place that explains the first, such as an earlier definition.
    pub see: Option<Box<Spanned<String>>>,
}

/// An edit that is certain to be what the author meant.
#[derive(Clone, Debug, PartialEq)]
pub struct Fix {
    pub span: Span,
    pub replacement: String,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None, fix: None, see: None }
    }

    pub fn at(span: Span, message: impl Into<String>) -> Self {
        Self { span: Some(span), ..Self::new(message) }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Offers `replacement` for the problem's own span.
    #[must_use]
    pub(crate) fn fix(self, replacement: impl Into<String>) -> Self {
        let fix = self.span.map(|span| Box::new(Fix { span, replacement: replacement.into() }));
        Self { fix, ..self }
    }

    #[must_use]
    pub fn see(self, span: Span, label: impl Into<String>) -> Self {
        Self { see: Some(Box::new(span.with(label.into()))), ..self }
    }

    /// Reports a name that is not in `valid`, and suggests the nearest or lists them all.
    pub fn unknown(span: Span, what: &str, name: &str, valid: &[&str]) -> Self {
        let problem = Self::at(span, format!("unknown {what} `{name}`"));
        let Some(near) = nearest(name, valid) else {
            return match valid.len() {
                1..=24 => problem.help(format!("expected one of: {}", valid.join(", "))),
                _ => problem,
            };
        };
        let problem = problem.help(format!("did you mean `{near}`?"));
        let one_typo = |other: &&&str| distance(name, other) <= 1;
        let certain = name.len() > 3 && valid.iter().filter(one_typo).count() == 1;
        if certain { problem.fix(near) } else { problem }
    }
}

/// The valid name that `name` is most likely a typo for.
pub fn nearest<'a>(name: &str, valid: &[&'a str]) -> Option<&'a str> {
    let close = |other: &&str| {
        distance(name, other) <= (other.len() / 3).max(1)
            || (name.len() > 2 && (other.starts_with(name) || name.starts_with(other)))
    };
    valid.iter().copied().filter(close).min_by_key(|other| distance(name, other))
}

fn distance(written: &str, valid: &str) -> usize {
    // The comparison is quadratic, and no valid name is this long.
    if written.len() > 100 {
        return usize::MAX;
    }
    strsim::osa_distance(&written.to_lowercase(), &valid.to_lowercase())
}
