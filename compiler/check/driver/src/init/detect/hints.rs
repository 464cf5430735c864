//! The packages and databases that a repository's CI and containers have.

use std::path::Path;

use envc_facts::secrets::is_secret_name;
use envc_schema::Repository;
use envc_schema::model::{Definition, Role};
use envc_schema::projects::ProjectFolder;
use envc_schema::shell::Script;

use super::folder::Folder;
use super::{packages, workflows};
use crate::init::databases::{Database, localised};
use crate::init::draft::{comment, has_secret, push_new};
use crate::init::{DEVCONTAINERS, apt};
use crate::load;

/// The words in the name of a variable that tells tests about their database.
const DATABASE_WORDS: [&str; 7] =
    ["DATABASE", "DB", "MARIADB", "MYSQL", "POSTGRES", "POSTGRESQL", "REDIS"];

#[derive(Default)]
pub(super) struct Hints {
    pub packages: Vec<Packages>,
    pub variables: Vec<(String, String)>,
    /// The files that are broken.
    pub unread: Vec<String>,
    /// Each with the file that names it.
    databases: Vec<(String, Database)>,
}

/// What one file installs.
#[derive(Default)]
pub(super) struct Packages {
    pub file: String,
    pub known: Vec<String>,
    pub others: Vec<String>,
}

impl Hints {
    pub(super) fn read(top: &Folder, repository: &Repository) -> Self {
        let mut hints = Self::default();
        workflows::read(top, &mut hints);
        let files = DEVCONTAINERS.into_iter().chain(["Dockerfile", "Containerfile"]);
        for file in files.filter(|file| top.has(file)) {
            let path = top.place.join(file).to_string();
            match load::definition(repository, Path::new(&path), &mut load::sources()) {
                Ok(definition) => hints.container(file, &definition),
                Err(_) => hints.unread.push(file.into()),
            }
        }
        hints
    }

    fn container(&mut self, file: &str, definition: &Definition) {
        for environment in &definition.environments {
            let container = environment.container.as_ref();
            let Some(container) = container.filter(|it| it.role == Role::Agent) else { continue };
            container.build.commands.iter().for_each(|run| self.script(file, &run.0));
            container.hooks.iter().for_each(|hook| self.script(file, &hook.1));
            let features = container.features.iter().filter(|it| it.reference.contains("/apt-"));
            for (_, list) in features.flat_map(|it| &it.options).filter(|it| it.0 == "packages") {
                list.split([',', ' ']).for_each(|name| self.package(file, name));
            }
            let variables = environment.env.iter();
            let variables =
                Vec::from_iter(variables.map(|it| (it.name.clone(), it.value.value.clone())));
            let others = definition.environments.iter().filter(|it| it.name != environment.name);
            self.databases(file, others.filter_map(Database::of).collect(), &variables);
        }
    }

    pub(super) fn script(&mut self, file: &str, text: &str) {
        if !text.contains("apt") {
            return;
        }
        let mut script = Script::parse(text);
        script.resolve_variables(|command| apt::call(command).is_some());
        for (_, names) in
            script.commands.iter().filter_map(apt::call).filter(|it| it.0 == "install")
        {
            names.into_iter().for_each(|name| self.package(file, name));
        }
    }

    pub(super) fn package(&mut self, file: &str, word: &str) {
        // A version would be that of another distribution.
        let name = word.split_once('=').map_or(word, |(name, _)| name);
        if !apt::is_name(name) {
            return;
        }
        let found = self.packages_of(file);
        match packages::in_debian(name) {
            Some(name) => push_new(&mut found.known, name.into()),
            None => push_new(&mut found.others, name.into()),
        }
    }

    fn packages_of(&mut self, file: &str) -> &mut Packages {
        let at = self.packages.iter().position(|it| it.file == file).unwrap_or_else(|| {
            self.packages.push(Packages { file: file.into(), ..Packages::default() });
            self.packages.len() - 1
        });
        &mut self.packages[at]
    }

    /// Takes the first database of each kind, and those of its clients' `variables` that concern it.
    pub(super) fn databases(
        &mut self,
        file: &str,
        all: Vec<Database>,
        variables: &[(String, String)],
    ) {
        let before = self.databases.len();
        for database in all {
            if self.databases.iter().all(|(_, known)| known.server != database.server) {
                push_new(&mut self.packages_of(file).known, database.package().into());
                self.databases.push((file.into(), database));
            }
        }
        let added = Vec::from_iter(self.databases[before..].iter().map(|(_, database)| database));
        for (name, value) in variables.iter().filter(|_| !added.is_empty()) {
            let is_about_one =
                name.starts_with("PG") || name.split('_').any(|it| DATABASE_WORDS.contains(&it));
            let is_plain = !is_secret_name(name) && !has_secret(&format!("{name}={value}"));
            let local = localised(&added, name, value);
            let value = local.or_else(|| (is_about_one && is_plain).then(|| value.clone()));
            let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if let Some(value) = value.filter(|value| is_name && !value.contains('$')) {
                self.variables.push((name.clone(), value));
            }
        }
    }

    pub(super) fn services(&self) -> Vec<String> {
        let service = |(file, database): &(String, Database)| {
            let origin = comment(&format!("From {file}. It starts empty in each task."));
            format!("{origin}\n{}", database.service(&self.variables))
        };
        self.databases.iter().map(service).collect()
    }
}
