//! The machine's repositories: Maven's central one or its mirror, and then Gradle's plugin portal.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_fetch::FetchSettings;
use envc_image::read_archive;
use envc_packages::mirror::text_of;
use envc_packages::netrc::add_login;
use envc_packages::{HostEnvironment, ask_client, find_sources, parse_source, unknown_source};
use envc_schema::model::Registry;
use roxmltree::{Document, Node};
use url::Url;

const CENTRAL: &str = "central";

pub(crate) struct Repositories {
    pub urls: Vec<Url>,
    /// The repositories that the first stands for, as in `mirrorOf`. Others keep their addresses,
    /// so that a private artifact is not looked up in a public repository.
    pub mirror_of: String,
}

impl Repositories {
    pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Self> {
        let own = host.home().map(|home| home.join(".m2/settings.xml"));
        let mut mirrors =
            own.map(|file| read_mirrors(&file, host)).transpose()?.unwrap_or_default();
        let mut urls = find_sources(Registry::Maven, settings, || {
            if !mirrors.iter().any(MavenMirror::covers_central) {
                let Some(home) = maven_home(host)? else { return Ok(None) };
                mirrors.extend(read_mirrors(&Path::new(&home).join("conf/settings.xml"), host)?);
                if !mirrors.iter().any(MavenMirror::covers_central) {
                    return default_repository(Path::new(&home));
                }
            }
            // As in Maven, a mirror of that repository alone wins.
            let exact = mirrors.iter().find(|mirror| mirror.of == CENTRAL);
            let first = exact.or(mirrors.iter().find(|mirror| mirror.covers_central()));
            Ok(first.map(|mirror| mirror.url.clone()))
        })?;
        let mirror_at = |url: &Url| {
            let bare = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
            mirrors.iter().find(|it| parse_source(&it.url).is_some_and(|it| bare(&it) == bare(url)))
        };
        let first = mirror_at(&urls[0]).filter(|mirror| mirror.covers_central());
        let mirror_of = first.map_or(CENTRAL, |mirror| mirror.of.as_str()).to_owned();
        for url in &mut urls {
            if let Some((user, password)) = mirror_at(url).and_then(|it| it.login.as_ref()) {
                if password.starts_with('{') && password.ends_with('}') {
                    return Err(Error::input("a password in Maven's settings.xml is encrypted")
                        .help("write it there as `${env.NAME}`, and set that variable"));
                }
                let [user, password] = [user, password].map(|text| text.replace('%', "%25"));
                _ = url.set_username(&user).and(url.set_password(Some(&password)));
            }
            add_login(url, host)?;
        }
        Ok(Self { urls, mirror_of })
    }
}

struct MavenMirror {
    url: String,
    of: String,
    login: Option<(String, String)>,
}

impl MavenMirror {
    fn covers_central(&self) -> bool {
        let mut patterns = self.of.split(',').map(str::trim);
        patterns.clone().all(|pattern| pattern != "!central")
            && patterns.any(|pattern| matches!(pattern, CENTRAL | "*" | "external:*"))
    }
}

/// The file is not quoted: it may hold a password.
fn read_mirrors(file: &Path, host: &HostEnvironment) -> Result<Vec<MavenMirror>> {
    let text = text_of(file)?;
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let settings = Document::parse(&text)
        .map_err(|_| unknown_source(format!("{} is not valid XML", file.display())))?;
    let get = |node: Node, name: &str| Some(with_variables(child_text(node, name)?, host));
    let mut all = Vec::new();
    for mirror in settings.descendants().filter(|node| node.has_tag_name("mirror")) {
        let mut servers = settings.descendants().filter(|node| node.has_tag_name("server"));
        let server = servers.find(|server| get(*server, "id") == get(mirror, "id"));
        let login = server.and_then(|server| get(server, "username").zip(get(server, "password")));
        let found = get(mirror, "url").zip(get(mirror, "mirrorOf"));
        all.extend(found.map(|(url, of)| MavenMirror { url, of, login }));
    }
    Ok(all)
}

fn child_text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    Some(node.children().find(|child| child.has_tag_name(name))?.text()?.trim())
}

/// As in Maven, a `${env.NAME}` that is not set stays as it is.
fn with_variables(text: &str, host: &HostEnvironment) -> String {
    let mut parts = text.split("${env.");
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}').and_then(|(name, rest)| Some((host.variable(name)?, rest))) {
            Some((value, rest)) => whole.extend([value, rest]),
            None => whole.extend(["${env.", part]),
        }
    }
    whole
}

fn maven_home(host: &HostEnvironment) -> Result<Option<String>> {
    // Maven's own script takes the folder above its `bin`, and asking it would start a JVM.
    let folders = host.variable("PATH").into_iter().flat_map(std::env::split_paths);
    let program = folders.map(|folder| folder.join("mvn")).find(|path| path.is_file());
    let program = program.and_then(|path| path.canonicalize().ok());
    let home = program.as_deref().and_then(|path| path.ancestors().nth(2));
    let is_whole = |home: &&Path| {
        ["bin/m2.conf", "conf/settings.xml"].iter().all(|it| home.join(it).is_file())
    };
    if let Some(home) = home.filter(is_whole).and_then(Path::to_str) {
        return Ok(Some(home.into()));
    }
    let printed = ask_client(host, "mvn", &["--batch-mode", "--version"])?.unwrap_or_default();
    Ok(printed.lines().find_map(|line| line.strip_prefix("Maven home: ")).map(Into::into))
}

/// Maven 3 has it in the POM that all others inherit from. No command prints that without a download.
fn default_repository(home: &Path) -> Result<Option<String>> {
    let mut files = fs::read_dir(home.join("lib")).into_iter().flatten().flatten();
    let jar = files.find(|it| it.file_name().to_string_lossy().starts_with("maven-model-builder"));
    let Some(jar) = jar else { return Ok(None) };
    let (jar, mut text) =
        (File::open(jar.path()).could_not("read Maven's own POM")?, String::new());
    read_archive("Maven's model builder", jar, |entry, content| {
        if entry.path.ends_with("pom-4.0.0.xml") {
            text = io::read_to_string(content).could_not("read Maven's own POM")?;
        }
        Ok(())
    })?;
    let Ok(pom) = Document::parse(&text) else { return Ok(None) };
    let central = pom.descendants().find(|node| child_text(*node, "id") == Some(CENTRAL));
    Ok(central.and_then(|node| child_text(node, "url")).map(Into::into))
}

#[cfg(test)]
mod tests {
    use envc_fixtures::{FakeHost, Tar};

    use super::*;

    fn found(host: &FakeHost) -> Result<String> {
        let host = HostEnvironment { variables: host.variables() };
        let Repositories { urls, mirror_of } =
            Repositories::find(&host, &FetchSettings::default())?;
        Ok(format!("{} {mirror_of}", urls[0]))
    }

    #[test]
    fn the_source_is_the_mirror_of_central_or_else_mavens_default() {
        let mut host = FakeHost::default();
        assert!(found(&host).unwrap_err().message.contains("names no source"));

        let pom = "<project><repository><id>central</id><url>https://usual.example/m2</url></repository></project>";
        let jar = Tar::default().file("model/pom-4.0.0.xml", pom).zip();
        host.write("maven/lib/maven-model-builder-3.jar", jar);
        host.install("mvn", "echo \"Maven home: $HOME/maven\"");
        assert_eq!(found(&host).unwrap(), "https://usual.example/m2 central");

        let settings = "<settings xmlns='urn:settings'><mirrors>
            <mirror><id>a</id><url>https://a.example</url><mirrorOf>*,!central</mirrorOf></mirror>
            <mirror><id>b</id><url>https://b.example/all</url><mirrorOf>*</mirrorOf></mirror>
            </mirrors><servers><server><id>b</id>
            <username>me</username><password>${env.TOKEN}</password></server></servers></settings>";
        host.write(".m2/settings.xml", settings);
        host.variables.push(("TOKEN", "50%".into()));
        assert_eq!(found(&host).unwrap(), "https://me:50%25@b.example/all *");

        host.write(".m2/settings.xml", settings.replace("${env.TOKEN}", "{c2VjcmV0}"));
        assert!(found(&host).unwrap_err().message.contains("encrypted"));
        host.write(".m2/settings.xml", "<settings>");
        assert!(found(&host).unwrap_err().message.contains("not valid XML"));
    }
}
