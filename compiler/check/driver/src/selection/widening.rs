//! Judges `allow` lines that are in no file, as if an environment had them.

use std::path::Path;

use envc_error::{Error, Result};
use envc_facts::Checkout;
use envc_lints::{Finding, Inputs};
use envc_schema::model::{Allow, Environment, HostAccess, Severity};
use envc_schema::{Disk, Files, MemoryFiles, Problem, Repository, Sources};

use super::Selection;
use crate::assumed::Placed;
use crate::load;

/// An environment with these `allow` lines and nothing else.
pub fn only_allowing(lines: &[String], sources: &mut Sources) -> Result<Environment> {
    let (path, mut files) = (Path::new("/allow/envc.kdl"), MemoryFiles::default());
    let body = format!("image {{ debian trixie }}\nnetwork {{\n{}\n}}", lines.join("\n"));
    files.write(path, format!("envc 1\nenvironment allow {{\n{body}\n}}\n"));
    let repository = Repository { files: &files, root: "/allow".into() };
    let mistake = |problems: Vec<Problem>| match problems.into_iter().next() {
        Some(Problem { message, help, .. }) => Error { help, ..Error::input(message) },
        None => Error::input("that is not a valid `allow` line"),
    };
    let definition = load::definition(&repository, path, sources).map_err(mistake)?;
    definition.environments.into_iter().next().ok_or_else(|| mistake(Vec::new()))
}

impl Selection {
    /// What `more` grants, and the warnings that it brings to `environment`, which has the lines
    /// `earlier` already. No definition or policy is read again, so no later edit has a say.
    pub fn widen(
        &self,
        environment: &Environment,
        earlier: &[String],
        more: &[String],
    ) -> Result<(Vec<HostAccess>, Vec<String>)> {
        let mut sources = Sources::clone(&self.sources);
        let mut before = environment.clone();
        if !earlier.is_empty() {
            before.network.allow.extend(only_allowing(earlier, &mut sources)?.network.allow);
        }
        let (added, mut after) = (only_allowing(more, &mut sources)?, before.clone());
        let mut granted = Vec::new();
        for allow in added.network.allow {
            granted.push(live_access(&allow.value, environment)?);
            after.network.allow.push(allow);
        }

        let file = self.definition();
        let placed = self.place.as_deref().map(|place| Placed { file: &file, place });
        let files: &dyn Files = match &placed {
            Some(placed) => placed,
            None => &Disk,
        };
        let repository = Repository { files, root: self.repository() };
        let (sources, checkout) = (&sources, &Checkout::new(&repository));
        let (policies, today) = (&self.policies, load::today());
        let [old, new] = [before, after].map(|environment| {
            let definition = self.with_only(vec![environment]);
            let inputs = Inputs { sources, checkout, policies, today, target: None };
            envc_lints::check(&definition, &inputs).findings
        });
        let is_new = |finding: &Finding| {
            !old.iter().flat_map(Finding::with_related).any(|it| {
                (it.rule.id, it.span, it.severity, &it.message)
                    == (finding.rule.id, finding.span, finding.severity, &finding.message)
            })
        };
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        for finding in new.iter().flat_map(Finding::with_related) {
            let text = format!("{}: {}", finding.rule.id, finding.message);
            // What only the date made an error does not stop a task. If it is about reach, though,
            // one more host may make it worse.
            let is_aside = finding.is_from_date && finding.path.is_empty() && !is_new(finding);
            match finding.severity {
                Severity::Error if !is_aside => errors.push(text),
                Severity::Warning if is_new(finding) => warnings.push(text),
                _ => {}
            }
        }
        if errors.is_empty() {
            return Ok((granted, warnings));
        }
        Err(Error::input("the rules refuse that, so nothing was allowed").details(errors).help(
            "try a narrower line, as with `--methods GET`; `envc explain RULE` describes a rule",
        ))
    }
}

fn live_access(allow: &Allow, environment: &Environment) -> Result<HostAccess> {
    let Allow::Host(access) = allow else {
        return Err(Error::input("a package source cannot be added while a task runs")
            .help(format!("add `{allow}` to the definition, and resume the task")));
    };
    let mut hosts = access.address.iter().chain([&access.host]);
    if let Some(host) = hosts.find(|host| environment.network.denies(host, access.port)) {
        return Err(Error::input(format!("a `deny` covers {host}, and no `allow` overrides one"))
            .help("remove it from the definition, and resume the task"));
    }
    Ok(access.clone())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_waiver_for_this_repository_still_holds() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let name = "git.example/team/shop";
        fs::create_dir(folder.path().join(".git")).unwrap();
        write("envc.kdl", "envc 1\nenvironment a { image { debian trixie }; user root }");
        let waiver = format!("waive agent-is-root repository=\"{name}\" reason=Installer");
        let policy = format!("envc 1\npolicy {{ level agent-is-root error; {waiver} }}");
        write(load::PROJECT_POLICY, &policy);
        for (repository, is_allowed) in [(name, true), ("git.example/team/other", false)] {
            let mut options = load::Options::default();
            options.repository = Some(repository.into());
            let selection = Selection::open(folder.path(), None, &options).unwrap();
            let line = r#"allow "b.example""#.to_owned();
            assert_eq!(selection.widen(selection.chosen()[0], &[], &[line]).is_ok(), is_allowed);
        }
    }

    #[test]
    fn a_line_is_judged_by_the_files_as_they_were_at_the_start() {
        let folder = tempfile::tempdir().unwrap();
        let policy = folder.path().join(load::PROJECT_POLICY);
        let body = "image { debian trixie }\nnetwork { deny \"no.example\" }";
        fs::create_dir(folder.path().join(".git")).unwrap();
        fs::write(folder.path().join("envc.kdl"), format!("envc 1\nenvironment a {{\n{body}\n}}"))
            .unwrap();
        fs::write(&policy, "envc 1\npolicy { forbid egress-tls-opaque }").unwrap();
        let selection = Selection::open(folder.path(), None, &load::Options::default()).unwrap();
        fs::remove_file(policy).unwrap();

        let (environment, earlier) = (selection.chosen()[0], [r#"allow "*.a.example""#.to_owned()]);
        let widen = |line: &str| selection.widen(environment, &earlier, &[line.to_owned()]);
        let (granted, warnings) = widen(r#"allow "b.example""#).unwrap();
        assert_eq!((granted.len(), warnings), (1, Vec::new()));
        assert!(widen(r#"allow "*.b.example""#).unwrap().1[0].starts_with("egress-wildcard"));
        for (line, why) in [
            (r#"allow "*""#, "egress-open"),
            (r#"allow "b.example" tls=opaque"#, "egress-tls-opaque"),
            (r#"allow "no.example""#, "`deny`"),
            ("allow registry=npm", "package source"),
        ] {
            let error = format!("{:?}", widen(line).unwrap_err());
            assert!(error.contains(why), "{error}");
        }
    }
}
