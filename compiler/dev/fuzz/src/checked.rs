//! The files that `check` reads, from their bytes to every form of report.
//!
//! An input is one file. Each `--- PATH` line starts another, such as `.env` or a script.

use std::path::Path;

use envc_facts::Checkout;
use envc_lints::{Case, FAMILIES, Finding, Inputs, Judgement, Policies};
use envc_schema::model::{Definition, parse_date};
use envc_schema::{Loader, MemoryFiles, Repository, Sources, Span, assist, syntax};
use serde_json::{Value, json};

use crate::{Target, texts};

const ROOT: &str = "/shop";
const KDL: &str = "envc.kdl";
const JSON: &str = ".devcontainer/devcontainer.json";

/// The pre-scan, lowering, policies, `fmt` and completion.
pub const DEFINITION: Target = Target {
    run: |bytes| {
        check(KDL, bytes);
        formatting_is_stable(bytes);
        let text = String::from_utf8_lossy(bytes);
        let middle = text.floor_char_boundary(text.len() / 2);
        let (replaced, _) = assist::complete(&text, middle, false, &[]);
        assert!(text.get(replaced).is_some());
        assist::describe(&text, middle, false);
    },
    seeds: || cases(KDL),
};

/// JSON, or else one of `runArgs` on each line, and of `mounts` on each that starts with `@`.
pub const DEVCONTAINER: Target = Target {
    run: |bytes| {
        if bytes.starts_with(b"{") {
            return check(JSON, bytes);
        }
        let text = String::from_utf8_lossy(bytes);
        let arguments = Vec::from_iter(text.lines().filter(|line| !line.starts_with('@')));
        let mounts = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix('@')));
        let file = json!({ "image": "dev", "runArgs": arguments, "mounts": mounts });
        check(JSON, file.to_string().as_bytes());
    },
    seeds: || {
        let mut seeds = cases(JSON);
        seeds.extend(texts(&[
            "-itv\n${localEnv:HOME:/root}/.aws:/a:ro,z\n--cap-add=ALL\n-p\n[::1]:80-82:80/tcp",
            "--mount\ntype=bind,\"src=C:\\a,b\",dst=/b,readonly\n-eA=b\n--memory=1.5g\n--network\nhost",
            "@source=${localWorkspaceFolder}/..,target=/w,type=bind\n@type=volume,src=a,dst=/a",
        ]));
        seeds
    },
};

/// YAML, merging, interpolation and `.env`.
pub const COMPOSE: Target = Target {
    run: |bytes| check("compose.yaml", bytes),
    seeds: || {
        let mut seeds = cases("compose.yaml");
        seeds.extend(texts(&[
            "x: &x {image: '${A:-${B?no}}$$C'}\nservices:\n  a:\n    <<: *x\n    volumes: ['${D:+/a}:/b']\n\
             \x20 b: {extends: a, env_file: .env}\n--- .env\nexport B=\"b\\n$E\"\nD='d' # e\n\
             --- compose.override.yaml\nservices:\n  a: {volumes: !reset []}\n",
        ]));
        seeds
    },
};

pub const DOCKERFILE: Target = Target {
    run: |bytes| check("Dockerfile", bytes),
    seeds: || {
        let mut seeds = cases("Dockerfile");
        seeds.extend(texts(&[
            "FROM a\nRUN <<E\nf() { cat <<-'F' | sh\n\ta \"$(b `c`)\" <(d)\nF\n}\n\
             case ${a:-$((1))} in b) f;; esac 2>&1\nif [[ a =~ (b) ]]; then eval 'a; b'; fi\nE\n",
        ]));
        seeds
    },
};

/// The rules' cases that are written in that file.
fn cases(name: &str) -> Vec<Vec<u8>> {
    let rules = FAMILIES.iter().flat_map(|family| family.rules);
    let all = Vec::from_iter(rules.flat_map(|rule| rule.cases()));
    let input = |Case { text, others, .. }| {
        let others = others.iter().map(|(name, content)| format!("\n--- {name}\n{content}"));
        String::from_iter([text].into_iter().chain(others)).into_bytes()
    };
    all.iter()
        .map(|(_, case)| Case::parse(case))
        .filter(|case| case.path == name)
        .map(input)
        .collect()
}

fn files(name: &str, bytes: &[u8]) -> MemoryFiles {
    let (mut files, root) = (MemoryFiles::default(), Path::new(ROOT));
    files.write(root.join(".git/HEAD"), "");
    let Ok(text) = str::from_utf8(bytes) else {
        files.write(root.join(name), bytes);
        return files;
    };
    let mut sections = text.split("\n--- ");
    files.write(root.join(name), sections.next().unwrap());
    for (heading, content) in sections.filter_map(|section| section.split_once('\n')) {
        match heading.split_once(" -> ") {
            Some((link, target)) => files.link(root.join(link), target),
            None => files.write(root.join(heading), content),
        }
    }
    files
}

pub(crate) fn load(text: String) -> Option<Definition> {
    let (files, path) = (files(KDL, text.as_bytes()), Path::new(ROOT).join(KDL));
    let repository = &Repository { files: &files, root: ROOT.into() };
    Loader { repository, rules: &[] }.definition(&path, &mut Sources::default()).ok()
}

fn check(name: &str, bytes: &[u8]) {
    let (files, path) = (files(name, bytes), Path::new(ROOT).join(name));
    let repository = Repository { files: &files, root: ROOT.into() };
    let loader = Loader { repository: &repository, rules: &envc_lints::rule_ids() };
    let mut sources = Sources::new(ROOT);
    let project = loader.policy(&Path::new(ROOT).join("envc.policy.kdl"), &mut sources).ok();
    let Judgement { findings, waived } = match loader.definition(&path, &mut sources) {
        Ok(definition) => {
            let inputs = Inputs {
                sources: &sources,
                checkout: &Checkout::new(&repository),
                policies: &Policies { project, ..Policies::default() },
                today: parse_date("2030-06-15").unwrap(),
                target: None,
            };
            envc_lints::check(&definition, &inputs)
        }
        Err(problems) => {
            let whole = Span::new(sources.add(&path, String::new()), 0..0);
            Vec::from_iter(problems.into_iter().map(|it| Finding::invalid_input(it, whole))).into()
        }
    };
    for finding in findings.iter().chain(&waived).flat_map(Finding::with_related) {
        for span in finding.fix.iter().map(|fix| fix.span).chain([finding.span]) {
            assert!(sources.get(span.file).text.get(span.range()).is_some(), "{finding:?}");
        }
    }

    let (findings, waived, sources) = (&findings, &waived, &sources);
    let passed_over = &envc_report::PassedOver::new();
    let report =
        envc_report::Report { findings, waived, files: &[], passed_over, policies: &[], sources };
    let for_terminals = [
        envc_report::Human::new(sources, false).report(&report),
        envc_report::short(&report),
        envc_report::github(&report, &repository),
        envc_report::pull_request_comment(&report, &repository),
    ];
    for text in &for_terminals {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    for text in &for_terminals[1..=2] {
        assert_eq!(text.lines().count(), findings.len() + waived.len() + 1, "{text}");
    }
    serde_json::from_str::<Value>(&envc_report::json(&report)).unwrap();
}

fn formatting_is_stable(bytes: &[u8]) {
    let format = |bytes: &[u8]| {
        let mut files = MemoryFiles::default();
        files.write("/a", bytes);
        syntax::format(&files, Path::new("/a"), &mut Sources::default()).map(|(_, text)| text)
    };
    match format(bytes) {
        Ok(once) => assert_eq!(format(once.as_bytes()), Ok(once)),
        Err(problems) => assert!(!problems[0].message.contains("read differently")),
    }
}
