//! The rules' explanations, for `envc explain` and for the book.

use envc_lints::{FAMILIES, RESERVED, Rule};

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
    out += "\n## Reserved ids\n\nWaivers and policies may name these, but `check` does not \
        report them.\n\n";
    out += "| Rule | Meaning |\n|---|---|\n";
    for (id, summary) in RESERVED {
        out += &format!("| `{id}` | {summary} |\n");
    }
    out
}

/// One rule, in Markdown that also reads well as plain text.
pub fn rule_page(rule: &Rule) -> String {
    let Rule { id, severity, summary, why, details, fix, .. } = rule;
    let mut out =
        format!("# {id}\n\n{summary}. Severity: {severity}.\n\n{}\n{}", wrap(why), wrap(details));
    let unwaivable = if rule.is_waivable() { "" } else { " No waiver clears it." };
    out += &format!("\n## Fix\n\n{}\n## Reported\n", wrap(&format!("{fix}{unwaivable}")));
    out += &examples(rule.fires.iter().map(|(severity, case)| (format!("// {severity}\n"), *case)));
    out += "\n## Not reported\n";
    out + &examples(rule.passes.iter().map(|case| (String::new(), *case)))
}

/// Each case as a block of KDL, with the repository's other files as comments.
fn examples(cases: impl Iterator<Item = (String, &'static str)>) -> String {
    let mut out = String::new();
    for (heading, case) in cases {
        let mut sections = case.split("\n--- ");
        out += &format!("\n```kdl\n{heading}{}\n", sections.next().unwrap_or_default());
        for section in sections {
            let colon = if section.contains('\n') { ":" } else { "" };
            let section =
                section.replacen('\n', &format!("{colon}\n"), 1).replace('\n', "\n//     ");
            out += &format!("// with {section}\n");
        }
        out += "```\n";
    }
    out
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
