//! `envc explain`.

use envc::Failure;
use envc_lints::{rule, rule_ids};
use envc_schema::{Problem, nearest};

use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A rule's id, such as `runtime-socket`
    rule: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<Exit, Failure> {
    let Some(id) = arguments.rule.as_deref() else {
        return Ok(terminal::print(&envc_report::rule_list(), Exit::Success));
    };
    if let Some(rule) = rule(id) {
        return Ok(terminal::print(&envc_report::rule_page(rule), Exit::Success));
    }
    let mut alike = rule_ids();
    alike.retain(|known| known.split('-').any(|word| id.split(['-', '_']).any(|own| own == word)));
    let help = match nearest(id, &rule_ids()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if (1..=8).contains(&alike.len()) => {
            format!("did you mean one of: {}?", alike.join(", "))
        }
        None => "`envc explain` lists the rules".into(),
    };
    Err(Problem::new(format!("unknown rule `{id}`")).help(help).into())
}
