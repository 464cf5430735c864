//! The rules' explanations, for `envc explain` and for the book.

use envc_lints::{Case, Cell, ContainerFix, FAMILIES, Rule, Target, enforcement_table};
use envc_schema::model::Severity;

/// One line for each rule, for a terminal.
pub fn rule_list() -> String {
    let mut out = String::new();
    for family in FAMILIES {
        out += &format!("{}\n", family.title);
        for Rule { id, severity, summary, .. } in family.rules {
            out += &format!("  {id:<30}{severity:<9}{summary}\n");
        }
        out += "\n";
    }
    out + "`envc explain RULE` says more about one.\n"
}

/// The book's table of rules.
pub fn rule_index() -> String {
    let mut out = String::from(
        "# Rules\n\n`envc explain RULE` prints a rule's page. Every example is a test.\n",
    );
    for family in FAMILIES {
        out += &format!("\n## {}\n\n| Rule | Severity | Finds |\n|---|---|---|\n", family.title);
        for Rule { id, severity, summary, .. } in family.rules {
            out += &format!("| [`{id}`]({id}.md) | {severity} | {summary} |\n");
        }
    }
    out
}

/// The book's table of what each target enforces.
pub fn target_page() -> String {
    let mut out = String::from(include_str!("targets.md"));
    let names = Vec::from_iter(Target::ALL.iter().map(|target| target.name)).join(" | ");
    out += &format!("\n| `on=` | Can it… | {names} |\n{}|\n", "|---".repeat(2 + Target::ALL.len()));
    for (topic, cells) in enforcement_table() {
        let cells = Vec::from_iter(cells.iter().map(|cell| match cell {
            Cell::Holds => "yes",
            Cell::HoldsInGuest => "inside",
            Cell::NotApplicable => "–",
            Cell::LeftOut => "warning",
            Cell::NeedsWaiver => "**error**",
            Cell::Refused => "**never**",
        }));
        let action = topic.action.split(':').next().unwrap_or_default();
        out += &format!("| `{}` | {action} | {} |\n", topic.name, cells.join(" | "));
    }
    out
}

/// One rule, in Markdown that also reads well as plain text.
pub fn rule_page(rule: &Rule) -> String {
    let Rule { id, severity, summary, why, details, fix, .. } = rule;
    let mut out =
        format!("# {id}\n\n{summary}. Severity: {severity}.\n\n{}\n{}", wrap(why), wrap(details));
    let unwaivable = if rule.is_waivable() { "" } else { " No waiver clears it." };
    out += "\n## Fix\n\n";
    out += &match rule.container_fix {
        ContainerFix::Same => wrap(&format!("{fix}{unwaivable}")),
        ContainerFix::All(other) => labelled(&[("KDL", fix), ("Other formats", other)]),
        ContainerFix::Each { devcontainer, compose } => {
            labelled(&[("KDL", fix), ("devcontainer.json", devcontainer), ("Compose", compose)])
        }
    };
    for (heading, fires) in [("Reported", true), ("Not reported", false)] {
        out += &format!("\n## {heading}\n");
        let cases = rule.cases().into_iter().filter(|(severity, _)| severity.is_some() == fires);
        out.extend(cases.map(|(severity, case)| example(&case, severity)));
    }
    out
}

fn labelled(fixes: &[(&str, &str)]) -> String {
    let paragraphs = fixes.iter().map(|(format, fix)| wrap(&format!("**{format}:** {fix}")));
    paragraphs.collect::<Vec<_>>().join("\n")
}

/// A case as a block in its own language, with the repository's other files as comments.
fn example(case: &str, severity: Option<Severity>) -> String {
    let Case { path, shown, others, .. } = Case::parse(case);
    let (language, comment) = match path.rsplit('.').next() {
        Some("kdl") => ("kdl", "//"),
        Some("json") => ("jsonc", "//"),
        Some("yaml") => ("yaml", "#"),
        _ => ("dockerfile", "#"),
    };
    let heading = severity.map(|severity| format!("{comment} {severity}\n")).unwrap_or_default();
    let mut out = format!("\n```{language}\n{heading}{shown}");
    for (name, content) in others {
        out += &format!("{comment} with {name}{}\n", if content.is_empty() { "" } else { ":" });
        out.extend(content.lines().map(|line| format!("{comment}     {line}\n")));
    }
    out + "```\n"
}

fn wrap(paragraph: &str) -> String {
    let (mut out, mut width) = (String::new(), 0);
    for word in paragraph.split(' ') {
        if width > 0 {
            let is_full = width + word.len() > 96;
            out.push(if is_full { '\n' } else { ' ' });
            width = if is_full { 0 } else { width + 1 };
        }
        out += word;
        width += word.len();
    }
    out + "\n"
}
