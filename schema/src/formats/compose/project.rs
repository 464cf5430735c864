//! Compose files made into one tree: interpolation, `extends`, `include` and overrides.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::merge::{merge, settled};
use super::scopes::Scopes;
use crate::formats::dotenv::{self, Variables};
use crate::formats::reader::{File, FileReader};
use crate::formats::text::Text;
use crate::formats::tree::{Node, Tag, Value};
use crate::formats::{is_remote, waivers, without_credentials, yaml};
use crate::model::{HostPath, Unread};
use crate::{FileId, Problem, Span, Spanned, nearest};

const MAX_FILES: usize = 256;
const MAX_CHAIN: usize = 32;
const SECTIONS: &[&str] =
    &["services", "include", "networks", "volumes", "secrets", "configs", "models", "name"];

#[derive(Default)]
pub(super) struct ComposeProject {
    pub scopes: Scopes,
    /// What is known about each service besides its settings.
    pub origins: BTreeMap<String, Origin>,
    pub remote_includes: Vec<Spanned<String>>,
    pub unread: Vec<Spanned<Unread>>,
    parsed: BTreeMap<FileId, Vec<Node>>,
    /// The files whose includes are being read, outermost first.
    including: Vec<FileId>,
    loads: usize,
}

pub(super) struct Origin {
    /// The places that define the service or one that it extends.
    pub names: Vec<Span>,
    pub variables: Rc<Variables>,
    pub folder: Rc<HostPath>,
}

/// What a group of files is read with.
struct Scope {
    folder: Rc<HostPath>,
    variables: Rc<Variables>,
    /// The files that `extends` has named so far.
    extended: BTreeMap<HostPath, Node>,
}

impl ComposeProject {
    /// Merges `files`, of which the first gives the project its folder. `None` after a problem.
    pub(super) fn load(&mut self, files: &[File], reader: &mut FileReader) -> Option<Node> {
        let first = files.first()?;
        let start = Span::new(first.id, 0..0);
        let variables = self.variables(&first.folder(), &[], &Variables::new(), start, reader);
        self.group(files, first.folder(), variables, reader)
    }

    /// The files that `COMPOSE_FILE` in the `.env` of `folder` chooses.
    pub(super) fn chosen_files(
        &mut self,
        folder: &HostPath,
        span: Span,
        reader: &mut FileReader,
    ) -> Vec<HostPath> {
        if !reader.read(&folder.join(".env")).is_ok_and(|text| text.contains("COMPOSE_FILE")) {
            return Vec::new();
        }
        // What is wrong with `.env` is said when the project is loaded.
        let variables = Self::default().variables(folder, &[], &Variables::new(), span, reader);
        let Some(list) = variables.get("COMPOSE_FILE") else { return Vec::new() };
        if list.first_unset().is_some() {
            let message = "`.env` leaves part of `COMPOSE_FILE` to a variable of the host";
            self.not_read(span, "COMPOSE_FILE", message, "write out the names of the files");
        }
        let (list, separator) = (list.value(), variables.get("COMPOSE_PATH_SEPARATOR"));
        let separator = separator.map(Text::value).filter(|separator| !separator.is_empty());
        // Windows has the semicolon.
        let separator = separator.unwrap_or(if list.contains(';') { ";" } else { ":" }.into());
        let names = list.split(separator.as_str()).filter(|name| !name.is_empty());
        names.take(MAX_FILES + 1).map(|name| HostPath::parse(name, folder)).collect()
    }

    /// Opens the Compose file that `node` names, or records why not.
    pub(super) fn open(&mut self, node: &Node, reader: &mut FileReader) -> Option<File> {
        let Some(text) = node.text() else {
            return reader.stop(node.span, "this is not a path", "name a Compose file");
        };
        let address = text.written();
        if is_remote(&address) {
            let address = without_credentials(&address);
            let help = "keep a copy in the repository, and name that";
            self.not_read(node.span, &address, "this Compose file is fetched from elsewhere", help);
            self.remote_includes.push(node.span.with(address));
            return None;
        }
        reader.open_as("Compose file", &node.span.with(text.path()), &mut self.unread)
    }

    pub(super) fn not_read(&mut self, span: Span, subject: &str, message: &str, help: &str) {
        let unread = Unread { message: message.into(), subject: subject.into(), help: help.into() };
        self.unread.push(span.with(unread));
    }

    /// The variables of `env_files`, or else of the folder's `.env`, under those of `outer`.
    fn variables(
        &mut self,
        folder: &HostPath,
        env_files: &[Node],
        outer: &Variables,
        span: Span,
        reader: &mut FileReader,
    ) -> Variables {
        let mut paths: Vec<_> =
            env_files.iter().filter_map(|node| Some(node.span.with(node.text()?.path()))).collect();
        if paths.is_empty() {
            let default = folder.join(".env");
            reader.inputs.insert(default.clone());
            // Compose passes over a folder of this name, such as a Python environment.
            let is_file = reader.exists(&default) && !reader.is_folder(&default);
            paths.extend(is_file.then(|| span.with(default)));
        }
        let mut variables = Variables::new();
        for path in paths {
            match dotenv::read(&path, outer, &variables, false, path.span, reader) {
                Ok(more) => variables.extend(more),
                Err(unread) => self.unread.push(path.span.with(unread)),
            }
        }
        variables.extend(outer.clone());
        variables
    }

    fn group(
        &mut self,
        files: &[File],
        folder: HostPath,
        variables: Variables,
        reader: &mut FileReader,
    ) -> Option<Node> {
        let (folder, variables) = (Rc::new(folder), Rc::new(variables));
        let mut scope = Scope { folder, variables, extended: BTreeMap::new() };
        let mut merged = Node::new(Value::Null, files.first()?.whole());
        for file in files {
            for document in self.documents(file, &scope.folder, &scope.variables, reader)? {
                self.including.push(file.id);
                let mut included = Vec::new();
                for entry in document.list("include") {
                    included.push(settled(&self.include(entry, &scope, reader)?));
                }
                self.including.pop();
                // Where two includes disagree, the earlier wins.
                let mut whole = Node::new(Value::Null, document.span);
                for part in included.iter().rev().chain([&document]) {
                    merge(&mut whole, part, &mut Vec::new());
                }
                self.extend_services(&document, &mut whole, &mut scope, reader)?;
                merge(&mut merged, &whole, &mut Vec::new());
            }
        }
        Some(merged)
    }

    fn include(&mut self, entry: &Node, scope: &Scope, reader: &mut FileReader) -> Option<Node> {
        let paths = entry.get("path").unwrap_or(entry).items();
        let files: Vec<_> = paths.iter().filter_map(|path| self.open(path, reader)).collect();
        let Some(first) = files.first() else { return Some(Node::new(Value::Null, entry.span)) };
        if files.iter().any(|file| self.including.contains(&file.id)) {
            let help = "move what they share to a third file";
            return reader.stop(entry.span, "these files include each other", help);
        }
        if self.including.len() > MAX_CHAIN {
            let help = "include the files from one place";
            return reader.stop(entry.span, "includes are nested more than 32 deep", help);
        }
        let folder = entry.get("project_directory").and_then(Node::text).map(|text| text.path());
        let folder = folder.unwrap_or_else(|| first.folder());
        let variables =
            self.variables(&folder, entry.list("env_file"), &scope.variables, entry.span, reader);
        self.group(&files, folder, variables, reader)
    }

    /// The file's documents, interpolated, with relative paths starting from `folder`.
    fn documents(
        &mut self,
        file: &File,
        folder: &Rc<HostPath>,
        variables: &Variables,
        reader: &mut FileReader,
    ) -> Option<Vec<Node>> {
        if !self.parsed.contains_key(&file.id) {
            let documents = self.parse(file, reader)?;
            self.parsed.insert(file.id, documents);
        }
        self.loads += self.parsed.get(&file.id)?.len().max(1);
        if self.loads > MAX_FILES {
            let message = "a project may read at most 256 Compose documents";
            return reader.stop(Span::new(file.id, 0..0), message, "merge some of them");
        }
        let lookup = |name: &str| {
            // Compose always sets this one, so a default for it never applies.
            let project = || (name == "COMPOSE_PROJECT_NAME").then(|| Text::unset(name));
            dotenv::lookup(variables, name).or_else(project)
        };
        let interpolate = |document: &Node| {
            reader.spend(document.weight(), document.span)?;
            document.map_text(&mut |written, span| {
                let mut text = reader.expand(written, span, &lookup)?;
                text.base = Some(folder.clone());
                Some(text)
            })
        };
        self.parsed.get(&file.id)?.iter().map(interpolate).collect()
    }

    fn parse(&mut self, file: &File, reader: &mut FileReader) -> Option<Vec<Node>> {
        let (mut documents, comments) = reader.accept(yaml::parse(file))?;
        documents.retain(|document| !document.is_null());
        for document in &documents {
            let is_known =
                |key: &str| SECTIONS.contains(&key) || key.starts_with("x-") || key == "version";
            let unknown = document.entries().into_iter().find(|(key, ..)| !is_known(key));
            let has_containers =
                ["services", "include"].iter().any(|key| document.get(key).is_some());
            if document.map().is_none() || (unknown.is_some() && !has_containers) {
                reader.problems.push(not_compose(document));
                return None;
            }
            // It may be a newer Compose's, or the file may be another program's.
            if let Some((key, span, _)) = unknown {
                let message = format!("envc does not know the Compose section `{key}`");
                let help = "correct its name, or start it with `x-` if it only holds anchors";
                self.not_read(span, key, &message, help);
            }
            let services = document.get("services");
            let each = services.into_iter().flat_map(Node::entries).map(|(_, _, service)| service);
            let mut maps = services.into_iter().chain(each);
            if let Some(node) = maps.find(|node| node.map().is_none() && !node.is_null()) {
                let help = "write each service as `name:`, with its settings indented below";
                return reader.stop(node.span, "expected a map here", help);
            }
        }
        self.scopes.add(file, &documents, waivers::read(file, &comments, reader));
        Some(documents)
    }

    /// Extends the services of `document` in `whole`, which is it over the files that it includes.
    fn extend_services(
        &mut self,
        document: &Node,
        whole: &mut Node,
        scope: &mut Scope,
        reader: &mut FileReader,
    ) -> Option<()> {
        let written = whole.clone();
        let Value::Map(root) = &mut whole.value else { return Some(()) };
        let Some((_, Node { value: Value::Map(services), .. })) =
            Rc::make_mut(root).get_mut("services")
        else {
            return Some(());
        };
        let own = document.get("services").and_then(Node::map);
        for (name, (_, service)) in Rc::make_mut(services) {
            let Some((key, _)) = own.and_then(|own| own.get(name)) else { continue };
            let mut names = vec![*key];
            *service = self.extended(service, &written, &mut names, scope, reader)?;
            // A file that includes this one must not apply it again.
            if let Value::Map(settings) = &mut service.value
                && let Some((_, extends)) = Rc::make_mut(settings).get_mut("extends")
            {
                extends.tag = Some(Tag::Reset);
            }
            let origin = self.origins.entry(name.clone()).or_insert_with(|| Origin {
                names: Vec::new(),
                variables: scope.variables.clone(),
                folder: scope.folder.clone(),
            });
            origin.names.extend(names);
        }
        Some(())
    }

    /// `service` of `document` over all that it extends. `names` gains the place of each of those.
    fn extended(
        &mut self,
        service: &Node,
        document: &Node,
        names: &mut Vec<Span>,
        scope: &mut Scope,
        reader: &mut FileReader,
    ) -> Option<Node> {
        let Some(extends) = service.get("extends") else { return Some(service.clone()) };
        let document = match extends.get("file") {
            None => document.clone(),
            Some(path) => match self.open(path, reader) {
                Some(file) => self.extended_file(&file, scope, reader)?,
                None => return Some(service.clone()),
            },
        };
        let name = extends.get("service").unwrap_or(extends);
        let found =
            name.text().and_then(|name| document.get("services")?.map()?.get(&name.value()));
        let Some((key, base)) = found else {
            let help = "name a service of this file, or give its `file`";
            return reader.stop(name.span, "there is no such service to extend", help);
        };
        if names.contains(key) || names.len() > MAX_CHAIN {
            let message = "`extends` goes round in a circle, or more than 32 deep";
            return reader.stop(name.span, message, "extend one base that extends nothing");
        }
        names.push(*key);
        let mut base = settled(&self.extended(base, &document, names, scope, reader)?);
        reader.spend(base.weight(), name.span)?;
        merge(&mut base, &Node { tag: None, ..service.clone() }, &mut vec!["services", ""]);
        Some(Node { value: base.value, ..*service })
    }

    fn extended_file(
        &mut self,
        file: &File,
        scope: &mut Scope,
        reader: &mut FileReader,
    ) -> Option<Node> {
        if !scope.extended.contains_key(&file.path) {
            let mut merged = Node::new(Value::Null, file.whole());
            let folder = Rc::new(file.folder());
            for document in self.documents(file, &folder, &scope.variables, reader)? {
                merge(&mut merged, &document, &mut Vec::new());
            }
            scope.extended.insert(file.path.clone(), merged);
        }
        scope.extended.get(&file.path).cloned()
    }
}

fn not_compose(document: &Node) -> Problem {
    let is_slip = |key: &str| nearest(key, &["services"]).is_some() && key != "services";
    let (span, help) = match document.entries().into_iter().find(|(key, ..)| is_slip(key)) {
        Some((_, key, _)) => (key, "did you mean `services`?"),
        None => (
            Span { end: document.span.start, ..document.span },
            "envc judges no other YAML; leave it out, or list containers under `services`",
        ),
    };
    Problem::at(span, "this is not a Compose file").help(help)
}
