//! What the jobs of GitHub workflows that run tests on Linux install and start.

use envc_schema::Data;
use envc_schema::projects::ProjectFolder;

use super::folder::Folder;
use super::hints::Hints;
use crate::init::databases::Database;

const FOLDER: &str = ".github/workflows";
/// Words in the name of a workflow's file or of a job that has another purpose.
const ASIDE: &str = "bench benchmark benchmarks codeql cross deploy doc docs documentation e2e \
    fuzz lint pages publish release wheels";
const TESTERS: &str =
    "jest mocha nextest nox pytest rake rspec test tests tox unittest verify vitest";

pub(super) fn read(top: &Folder, hints: &mut Hints) {
    for name in top.list(FOLDER) {
        if !(name.ends_with(".yml") || name.ends_with(".yaml")) || is_aside(&name) {
            continue;
        }
        let file = format!("{FOLDER}/{name}");
        let Ok(documents) = Data::yaml(&top.text(&file)) else {
            hints.unread.push(file);
            continue;
        };
        for workflow in &documents {
            let jobs = workflow.get("jobs");
            for (name, job) in jobs.entries().unwrap_or_default() {
                if is_on_linux(&job) && !is_aside(name) && runs_tests(name, &job) {
                    read_job(&file, workflow, &job, hints);
                }
            }
        }
    }
}

fn has_word(text: &str, list: &str) -> bool {
    let text = text.to_lowercase();
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| list.split(' ').any(|known| known == word))
}

fn is_aside(name: &str) -> bool {
    has_word(name, ASIDE) && !has_word(name, "ci test tests")
}

fn is_on_linux(job: &Data) -> bool {
    let mut labels = job.get("runs-on").leaves();
    if labels.iter().any(|(_, label)| label.contains("matrix")) {
        labels.extend(job.get("strategy").leaves());
    }
    labels.iter().any(|(_, label)| has_word(label, "ubuntu linux"))
}

fn runs_tests(name: &str, job: &Data) -> bool {
    let steps = job.get("steps").items();
    let mut scripts = steps.iter().filter_map(|step| step.get("run").text());
    has_word(name, TESTERS) || scripts.any(|script| has_word(&script, TESTERS))
}

fn read_job(file: &str, workflow: &Data, job: &Data, hints: &mut Hints) {
    // What only one row of a matrix installs is not needed by the usual run.
    let is_usual = |step: &Data| {
        let condition = step.get("if").text().unwrap_or_default();
        !condition.contains("matrix.") || has_word(&condition, "ubuntu linux os")
    };
    let steps = Vec::from_iter(job.get("steps").items().into_iter().filter(is_usual));
    for step in &steps {
        hints.script(file, &evaluated(&step.get("run").text().unwrap_or_default(), &[]));
        if step.get("uses").text().is_some_and(|action| action.contains("apt-pkgs")) {
            let names = step.get("with").get("packages").text().unwrap_or_default();
            evaluated(&names, &[]).split_whitespace().for_each(|name| hints.package(file, name));
        }
    }
    let services = job.get("services");
    let services = services.entries().unwrap_or_default();
    let databases =
        Vec::from_iter(services.iter().filter_map(|(name, service)| database(name, service, job)));
    // The narrowest setting comes first, and wins.
    let scopes = steps.iter().rev().chain([job, workflow]);
    let variables = scopes.flat_map(variables);
    let variables =
        Vec::from_iter(variables.map(|(name, value)| (name, evaluated(&value, &databases))));
    hints.databases(file, databases, &variables);
}

fn database(name: &str, service: &Data, job: &Data) -> Option<Database> {
    let image = service.get("image").text().or_else(|| service.text())?;
    let settings = variables(service).into_iter().map(|(key, text)| (key, evaluated(&text, &[])));
    let mut database = Database::new(name, &image, settings.collect())?;
    // A job in a container reaches the service's own port, and any other the published one.
    if job.get("container").leaves().is_empty() {
        let own = database.port.to_string();
        let published = service.get("ports").texts().iter().find_map(|mapping| {
            let mut parts = mapping.trim_end_matches("/tcp").rsplit(':');
            if parts.next()? == own { parts.next()?.parse::<u16>().ok() } else { None }
        });
        database.port = published.filter(|port| *port >= 1024).unwrap_or(database.port);
    }
    Some(database)
}

fn variables(scope: &Data) -> Vec<(String, String)> {
    let all = scope.get("env");
    let entries = all.entries().unwrap_or_default();
    entries.iter().filter_map(|(name, value)| Some((name.to_string(), value.text()?))).collect()
}

/// An expression becomes a database's port if it asks for that, and otherwise a shell variable.
fn evaluated(text: &str, databases: &[Database]) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, inner)) = rest.split_once("${{")
        && let Some((expression, after)) = inner.split_once("}}")
    {
        let is_asked = |it: &&Database| expression.contains(&format!("services.{}.ports", it.host));
        let port = databases.iter().find(is_asked).map(|it| it.port.to_string());
        done.extend([before, port.as_deref().unwrap_or("${EXPRESSION}")]);
        rest = after;
    }
    done + rest
}
