//! What the jobs of GitHub workflows that run tests on Linux install and start.

use envc_schema::Data;
use envc_schema::projects::ProjectFolder;
use envc_schema::shell::Script;

use super::folder::Folder;
use super::hints::Hints;
use crate::init::databases::Database;

const FOLDER: &str = ".github/workflows";
/// Words in the name of a workflow's file or of a job that has another purpose.
const ASIDE: &str = "bench benchmark benchmarks codeql cross deploy doc docs documentation e2e \
    fuzz lint pages publish release wheels";
const TESTERS: &str =
    "jest mocha nextest nox pytest rake rspec test tests tox unittest verify vitest";
const COMPOSE_FILES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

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
                    read_job(top, &file, workflow, &job, hints);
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

fn read_job(top: &Folder, file: &str, workflow: &Data, job: &Data, hints: &mut Hints) {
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
    let mut databases =
        Vec::from_iter(services.iter().filter_map(|(name, service)| database(name, service, job)));
    for step in &steps {
        databases.extend(of_action(step));
        let script = evaluated(&step.get("run").text().unwrap_or_default(), &[]);
        databases.extend(of_compose(&script, job, &|name| top.text(name)));
    }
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

/// The database that an action with a name such as `setup-redis` starts.
fn of_action(step: &Data) -> Option<Database> {
    let action = step.get("uses").text()?;
    let name = action.split('@').next()?.rsplit('/').next()?.to_lowercase();
    let is_filler = |word: &&str| ["action", "actions", "github", "setup"].contains(word);
    let server = Vec::from_iter(name.split('-').filter(|word| !is_filler(word))).join("-");
    let (mut settings, mut port) = (Vec::<(String, String)>::new(), None);
    for (key, value) in pairs(&step.get("with")) {
        let names: &[&str] = match key.rsplit([' ', '-', '_']).next() {
            Some("user" | "username") => &["POSTGRES_USER"],
            Some("database" | "db") => &["POSTGRES_DB", "MYSQL_DATABASE"],
            Some("password") => &["POSTGRES_PASSWORD"],
            Some("port") => {
                port = port.or(value.parse::<u16>().ok().filter(|port| *port >= 1024));
                continue;
            }
            _ => continue,
        };
        settings.extend(names.iter().map(|name| (name.to_string(), value.clone())));
    }
    let mut database = Database::new(&server, &server, settings)?;
    database.port = port.unwrap_or(database.port);
    Some(database)
}

/// The databases that a script starts with `docker compose up`. `text` reads a file.
fn of_compose(script: &str, job: &Data, text: &dyn Fn(&str) -> String) -> Vec<Database> {
    let mut found = Vec::new();
    for command in Script::parse(script).commands.iter() {
        let words = Vec::from_iter(command.words.iter().map(String::as_str));
        let rest = match words.as_slice() {
            ["docker", "compose", rest @ ..] | ["docker-compose", rest @ ..] => rest,
            _ => continue,
        };
        let Some(up) = rest.iter().position(|word| *word == "up") else { continue };
        let named = rest[..up].windows(2).find(|pair| ["-f", "--file"].contains(&pair[0]));
        let file = match named {
            Some(pair) => Some(text(pair[1])),
            None => COMPOSE_FILES.into_iter().map(text).find(|file| !file.is_empty()),
        };
        let Ok(documents) = Data::yaml(&file.unwrap_or_default()) else { continue };
        for document in &documents {
            let services = document.get("services");
            let mut services = services.entries().unwrap_or_default();
            let is_named = |name: &str| rest[up + 1..].contains(&name);
            if services.iter().any(|(name, _)| is_named(name)) {
                services.retain(|(name, _)| is_named(name));
            }
            found.extend(services.iter().filter_map(|(name, it)| database(name, it, job)));
        }
    }
    found
}

/// Those of a part of a workflow, or of a Compose service.
fn variables(scope: &Data) -> Vec<(String, String)> {
    let of_compose = scope.get("environment");
    let mut all = pairs(&scope.get("env"));
    if scope.get("image").text().is_some() {
        all.extend(pairs(&of_compose));
        for line in of_compose.texts() {
            all.extend(line.split_once('=').map(|(name, it)| (name.to_owned(), it.to_owned())));
        }
    }
    all
}

fn pairs(map: &Data) -> Vec<(String, String)> {
    let entries = map.entries().unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Data {
        Data::yaml(text).ok().unwrap().remove(0)
    }

    #[test]
    fn an_action_starts_a_database() {
        let redis = yaml("uses: a/redis-github-action@1\nwith:\n  redis-port: 6380\n");
        assert_eq!(of_action(&redis).unwrap().port, 6380);
        let postgres = yaml("uses: a/action-setup-postgres@v1\nwith:\n  username: shop\n");
        assert!(of_action(&postgres).unwrap().service(&[]).contains("--username=shop"));
        assert!(of_action(&yaml("uses: redis/setup-node@v1\n")).is_none());
    }

    #[test]
    fn compose_starts_the_databases_that_it_is_asked_for() {
        let file = "services:\n  db:\n    image: postgres\n    ports: ['5433:5432']\n    \
            environment: [POSTGRES_USER=shop]\n  cache:\n    image: redis\n";
        let started = |script: &str, name: &str| {
            let text = |asked: &str| if asked == name { file.to_owned() } else { String::new() };
            of_compose(script, &yaml("runs-on: linux\n"), &text)
        };
        let one = started("docker compose up -d db", "compose.yml");
        assert_eq!(Vec::from_iter(one.iter().map(|it| it.port)), [5433]);
        assert!(one[0].service(&[]).contains("--username=shop"));
        assert_eq!(started("docker-compose -f ci.yml up -d", "ci.yml").len(), 2);
        assert!(started("docker compose down", "compose.yml").is_empty());
    }
}
