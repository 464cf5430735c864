//! Whether an outsider can meet a condition of GitHub's or GitLab's.

const MAX_DEPTH: usize = 64;

/// Whether an outsider can bring something about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Chance {
    No,
    Maybe,
    Yes,
}

/// What an expression is worth in a run that an outsider starts.
#[derive(Clone, Debug)]
pub(super) enum Value {
    /// In lower case, since GitHub ignores case. Null is empty.
    Text(String),
    /// The outsider's own name or repository, which no file lists.
    Stranger,
    /// The author of what the outsider answers, who may be the outsider or anyone else.
    Anybody,
    /// The chances that it is true, and that it is false.
    Truth(Chance, Chance),
}

/// The outsider picks it, or it is a switch that somebody may well have turned on.
pub(super) const CHOSEN: Value = Value::Truth(Chance::Yes, Chance::Yes);
pub(super) const UNKNOWN: Value = Value::Truth(Chance::Maybe, Chance::Maybe);

impl Value {
    pub(super) fn known(is_true: bool) -> Self {
        if is_true { Self::Truth(Chance::Yes, Chance::No) } else { Self::known(true).not() }
    }

    /// The chances that it is true, and that it is false.
    pub(super) fn chances(&self) -> (Chance, Chance) {
        match self {
            Self::Text(text) if text.is_empty() => (Chance::No, Chance::Yes),
            Self::Text(_) | Self::Stranger | Self::Anybody => (Chance::Yes, Chance::No),
            Self::Truth(yes, no) => (*yes, *no),
        }
    }

    fn not(&self) -> Self {
        let (yes, no) = self.chances();
        Self::Truth(no, yes)
    }

    fn or(self, other: Self) -> Self {
        match (self.chances(), other.chances()) {
            ((Chance::No, _), _) => other,
            ((_, Chance::No), _) => self,
            (left, right) => Self::Truth(left.0.max(right.0), left.1.min(right.1)),
        }
    }

    /// The result of some operation on the two that envc does not work out.
    fn mixed(&self, other: &Self) -> Self {
        let is_unknown = |it: &Self| it.chances() == UNKNOWN.chances();
        if is_unknown(self) || is_unknown(other) { UNKNOWN } else { CHOSEN }
    }

    fn equals(&self, other: &Self) -> Self {
        use Chance::{No, Yes};
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Self::known(left == right),
            (Self::Stranger, Self::Stranger) | (Self::Anybody, _) | (_, Self::Anybody) => CHOSEN,
            (Self::Stranger, _) | (_, Self::Stranger) => Self::known(false),
            (it, Self::Truth(Yes, No)) | (Self::Truth(Yes, No), it) => it.not().not(),
            (it, Self::Truth(No, Yes)) | (Self::Truth(No, Yes), it) => it.not(),
            _ => self.mixed(other),
        }
    }
}

/// `lookup` is given names in lower case. What does not parse is unknown.
pub(super) fn evaluate(condition: &str, lookup: &dyn Fn(&str) -> Value) -> Value {
    let condition = condition.trim().to_ascii_lowercase();
    let inner = condition.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}"));
    let rest = inner.unwrap_or(&condition);
    // GitHub makes a string of text around `${{ }}`, and such a string is true.
    if rest.contains("${{") {
        return Value::known(true);
    }
    let mut parser = Parser { rest, lookup };
    parser.any(0).filter(|_| parser.rest.trim().is_empty()).unwrap_or(UNKNOWN)
}

struct Parser<'a> {
    rest: &'a str,
    lookup: &'a dyn Fn(&str) -> Value,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn any(&mut self, depth: usize) -> Option<Value> {
        let mut value = self.all(depth)?;
        while self.eat("||") {
            value = value.or(self.all(depth)?);
        }
        Some(value)
    }

    fn all(&mut self, depth: usize) -> Option<Value> {
        let mut value = self.comparison(depth)?;
        while self.eat("&&") {
            value = value.not().or(self.comparison(depth)?.not()).not();
        }
        Some(value)
    }

    fn comparison(&mut self, depth: usize) -> Option<Value> {
        let left = self.operand(depth)?;
        let mut operators = ["==", "!=", "=~", "!~", "<=", ">=", "<", ">"].into_iter();
        let Some(operator) = operators.find(|it| self.eat(it)) else { return Some(left) };
        let right = self.operand(depth)?;
        Some(match (operator, &left) {
            ("==", _) => left.equals(&right),
            ("!=", _) => left.equals(&right).not(),
            ("=~" | "!~", Value::Text(_) | Value::Stranger) => UNKNOWN,
            _ => left.mixed(&right),
        })
    }

    fn operand(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        } else if self.eat("!") {
            return Some(self.operand(depth + 1)?.not());
        } else if self.eat("(") {
            return self.any(depth + 1).filter(|_| self.eat(")"));
        } else if let Some(quote) = ["'", "\"", "/"].into_iter().find(|it| self.eat(it)) {
            return self.quoted(quote).map(Value::Text);
        }
        let is_name = |next: char| next.is_ascii_alphanumeric() || "_-.*$[]'".contains(next);
        let end = self.rest.find(|next| !is_name(next)).unwrap_or(self.rest.len());
        let name = self.rest[..end].replace("['", ".").replace("']", "");
        self.rest = &self.rest[end..];
        if self.eat("(") {
            return self.call(&name, depth + 1);
        }
        Some(match name.as_str() {
            "" => return None,
            "true" | "false" => Value::known(name == "true"),
            "null" => Value::Text(String::new()),
            _ if name.parse::<i64>().is_ok() => Value::Text(name),
            _ => (self.lookup)(&name),
        })
    }

    /// The rest of a string, or of one of GitLab's patterns.
    fn quoted(&mut self, quote: &str) -> Option<String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote)?;
            text.push_str(part);
            self.rest = rest;
            if quote == "'" && rest.starts_with(quote) {
                self.rest = &rest[1..];
            } else if quote != "/" || !part.ends_with('\\') {
                self.rest = rest.strip_prefix('i').filter(|_| quote == "/").unwrap_or(rest);
                return Some(text);
            }
            text.push_str(quote);
        }
    }

    fn call(&mut self, name: &str, depth: usize) -> Option<Value> {
        let mut arguments = Vec::new();
        while !self.eat(")") {
            arguments.push(self.any(depth)?);
            self.eat(",");
        }
        // A property of the result says no more than the result does.
        self.rest =
            self.rest.trim_start_matches(|c: char| c.is_alphanumeric() || "._-".contains(c));
        Some(match (name, arguments.as_slice()) {
            ("always" | "success", []) => Value::known(true),
            ("fromjson" | "tojson" | "join", [first, ..]) => first.clone(),
            ("contains", [Value::Text(list), Value::Text(item)]) if list.starts_with('[') => {
                Value::known(list.contains(&format!("\"{item}\"")))
            }
            ("contains", [Value::Text(all), Value::Text(it)]) => Value::known(all.contains(it)),
            ("startswith", [Value::Text(all), Value::Text(it)]) => {
                Value::known(all.starts_with(it))
            }
            ("endswith", [Value::Text(all), Value::Text(it)]) => Value::known(all.ends_with(it)),
            ("contains", [_, Value::Stranger]) => Value::known(false),
            ("format", all) if all.iter().any(|it| matches!(it, Value::Stranger)) => {
                Value::Stranger
            }
            (_, all) => all.iter().fold(CHOSEN, |value, next| value.mixed(next)),
        })
    }
}
