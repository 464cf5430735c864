//! Calls brush-parser, and keeps from it the input that would make it panic, recurse without a
//! limit or backtrack for ever. Its word parser does all three, and has a cache, so it is not used.

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, SourceInfo, Token, parse_tokens, uncached_tokenize_str};

pub(super) const MAX_BYTES: usize = 64 << 10;
/// The tokenizer takes quadratic time for the words between `<<` and the document's text.
const MAX_BYTES_AFTER_HERE_TAG: usize = 4 << 10;
/// Each opening bracket or keyword may be one more level of recursion.
const MAX_OPENINGS: usize = 2048;
/// How often the parser may visit a token on average, which keeps its time linear.
const MAX_VISITS: usize = 128;
pub(super) const STACK_BYTES: usize = MAX_OPENINGS * (32 << 10);

/// `None` if `text` is not shell, or would cost more than is left of `budget`.
pub(super) fn parse(text: &str, budget: &mut usize) -> Option<Program> {
    *budget = budget.saturating_sub(text.len());
    let is_long = |line: &str| {
        line.split_once("<<").is_some_and(|(_, after)| after.len() > MAX_BYTES_AFTER_HERE_TAG)
    };
    if *budget == 0
        || text.len() > MAX_BYTES
        || text.matches("$(").count() + text.matches("${").count() > MAX_OPENINGS
        || text.replace("\\\n", "").lines().any(is_long)
    {
        return None;
    }
    // After a here-document, the tokenizer can take one more character for each closing bracket,
    // and it panics or loops if the text ends there. A tag of blank lines uses some of them up.
    let taken = if text.contains("<<") { text.matches([')', '}', '<', '\n']).count() } else { 0 };
    let padding = "\n".repeat(2 + taken);
    let options = ParserOptions::default();
    let tokens = uncached_tokenize_str(&[text, &padding].concat(), &options.tokenizer_options());
    let tokens = corrected(tokens.ok()?)?;
    *budget = budget.checked_sub(cost(&tokens)?)?;
    parse_tokens(&tokens, &options, &SourceInfo::default()).ok()
}

/// `None` for the tokens that the parser would misread or panic at.
fn corrected(tokens: Vec<Token>) -> Option<Vec<Token>> {
    let mut all: Vec<Token> = Vec::new();
    for token in tokens {
        match (&all[..], &token) {
            // It would take `( (a) )` for the arithmetic `((a))`.
            ([.., Token::Operator(last, end)], Token::Operator(next, start))
                if last == next && "()".contains(next) && end.end.index != start.start.index =>
            {
                all.push(Token::Operator("\n".into(), start.clone()));
            }
            // It unwraps the number of a file descriptor.
            ([.., Token::Word(last, end)], Token::Operator(next, start))
                if next.starts_with(['<', '>'])
                    && end.end.index == start.start.index
                    && last.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                last.parse::<i32>().ok()?;
            }
            // A here-document that the tokenizer missed.
            ([.., Token::Operator(last, _), _], Token::Operator(next, _))
                if ["<<", "<<-"].contains(&last.as_str()) && next == "\n" =>
            {
                return None;
            }
            _ => {}
        }
        all.push(token);
    }
    Some(all)
}

/// How many tokens the parser may visit. It can read what is inside `(` or `case` twice.
fn cost(tokens: &[Token]) -> Option<usize> {
    let (mut open, mut openings, mut cost, mut last) = (Vec::new(), 0, 0_usize, "");
    for (at, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        // Anywhere else, the parser may take `esac` for a word like any other.
        let ends_case = at > 0
            && matches!(&tokens[at - 1], Token::Operator(it, _) if it.starts_with([';', '\n']))
            && !["[[", "&&", "||"].contains(&last)
            && tokens.get(at + 1).is_none_or(|next| !["(", ")", "|"].contains(&next.to_str()));
        match (text, open.last()) {
            ("(" | "case", _) => open.push(text),
            (")", Some(&"(")) if matches!(token, Token::Operator(..)) => _ = open.pop(),
            ("esac", Some(&"case")) if ends_case => _ = open.pop(),
            _ => {}
        }
        openings += usize::from(["{", "!", "if", "for", "while", "until"].contains(&text));
        cost = cost.checked_add(1_usize.checked_shl(open.len().try_into().ok()?)?)?;
        last = if text == "\n" { last } else { text };
    }
    (openings <= MAX_OPENINGS && cost <= tokens.len() * MAX_VISITS).then_some(cost)
}
