//! What envc reads of a Gemfile and its lock. A Gemfile is a program, so Bundler reads the rest.

use std::collections::BTreeSet;
use std::path::Path;

use envc_error::{Error, Result};
use envc_packages::Recipe;
use envc_packages::git::GitSource;
use envc_packages::mirror::{below, quoted, text_of};
use envc_schema::model::{GitAccess, Host, HostAccess, Port};
use url::Url;

/// `None` if the project keeps its gems in `vendor/cache`.
pub(crate) fn recipe(repository: &Path, folder: &str, name: &str) -> Result<Option<Recipe>> {
    let (gemfile, lock) = match name {
        "gems.rb" | "gems.locked" => ("gems.rb", "gems.locked".to_owned()),
        _ => {
            let gemfile = name.strip_suffix(".lock").unwrap_or(name);
            (gemfile, format!("{gemfile}.lock"))
        }
    };
    let here = repository.join(folder);
    if !names_in(&here.join("vendor/cache"), ".gem").is_empty() {
        return Ok(None);
    }
    let mut inputs = vec![gemfile.to_owned(), ".ruby-version".into()];
    inputs.extend(names_in(&here, ".gemspec"));
    let mut run = format!("export BUNDLE_GEMFILE={}\nlock={}\n", quoted(gemfile), quoted(&lock));
    let mut addresses = git_addresses(&text_of(&here.join(gemfile))?);
    if name == lock {
        let sources = git_sources(&text_of(&here.join(&lock))?)?;
        addresses.extend(sources.into_iter().map(|(_, source)| source.url));
        inputs.push(lock);
    } else {
        // A lock that git ignores differs between checkouts.
        run += "rm -f \"$lock\"\n";
    }
    let servers = BTreeSet::from_iter(addresses.iter().filter_map(|address| {
        let url = Url::parse(address).ok().filter(|it| matches!(it.scheme(), "http" | "https"))?;
        Some((url.host_str()?.to_owned(), url.port_or_known_default()?))
    }));
    let allow = servers.into_iter().filter_map(|(host, port)| {
        let host = Host::parse(&host).ok().filter(Host::is_exact)?;
        let plain = HostAccess::plain(host, Port::Number(port));
        Some(HostAccess { git: Some(GitAccess::Fetch), ..plain })
    });
    Ok(Some(Recipe {
        equip: Vec::new(),
        inputs: inputs.iter().map(|name| below(folder, name)).collect(),
        needs_all_files: true,
        folder: folder.into(),
        run: vec![run + include_str!("recipe.sh")],
        allow: allow.collect(),
    }))
}

/// Each gem of a lock's `GIT` sections.
pub(crate) fn git_sources(lock: &str) -> Result<Vec<(String, GitSource)>> {
    let (mut all, mut section, mut url, mut commit) = (Vec::new(), "", "", "");
    for line in lock.lines() {
        if !line.starts_with(' ') {
            (section, url, commit) = (line, "", "");
        } else if let Some(value) = line.strip_prefix("  remote: ") {
            url = value;
        } else if let Some(value) = line.strip_prefix("  revision: ") {
            commit = value;
        } else if section == "GIT"
            && let Some((name, _)) = line.strip_prefix("    ").and_then(|it| it.split_once(' '))
            && !name.is_empty()
        {
            let has_login = |it: Url| it.scheme().starts_with("http") && !it.username().is_empty();
            if Url::parse(url).is_ok_and(has_login) {
                return Err(Error::input(format!("the git address of `{name}` has a login")).help(
                    "remove it from the Gemfile and its lock, since it would reach the image",
                ));
            }
            all.push((name.into(), GitSource { url: url.into(), commit: commit.into() }));
        }
    }
    Ok(all)
}

/// The addresses that a Gemfile spells out for git, and the one behind Bundler's `github:`.
fn git_addresses(gemfile: &str) -> Vec<String> {
    let mut all = Vec::new();
    for line in gemfile.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let pieces = Vec::from_iter(line.split(['"', '\'']));
        for pair in pieces.windows(2) {
            let before = pair[0].trim_end_matches([' ', ':', '=', '>', '(']);
            match before.rsplit([' ', ':', ',']).next() {
                Some("git") => all.push(pair[1].to_owned()),
                Some("github") => all.push("https://github.com".to_owned()),
                _ => {}
            }
        }
    }
    all
}

/// Sorted.
fn names_in(folder: &Path, suffix: &str) -> BTreeSet<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.ends_with(suffix)).collect()
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    const LOCK: &str = "GIT\n  remote: https://git.example/a\n  revision: abc\n  specs:\n    a (1)\n      \
        b (>= 1)\n\nGEM\n  remote: https://gems.example/\n  specs:\n    b (1)\n";

    #[test]
    fn a_lock_pins_its_git_gems_and_never_a_login() {
        let [(name, source)] = &git_sources(LOCK).unwrap()[..] else { panic!("not one gem") };
        assert_eq!([name, &source.url, &source.commit], ["a", "https://git.example/a", "abc"]);
        let error = git_sources(&LOCK.replace("//git", "//secret@git")).err().unwrap();
        assert!(error.message.contains("has a login") && !error.message.contains("secret"));
    }

    #[test]
    fn the_recipe_reaches_the_git_hosts_of_the_named_file() {
        let host = FakeHost::default();
        let gemfile = "source 'https://gems.example'\ngem 'c', :git => 'https://c.example/c'\n\
            # gem 'd', git: 'https://d.example/d'";
        host.write("app/Gemfile", gemfile);
        host.write("app/Gemfile.lock", LOCK);
        host.write("app/app.gemspec", "");
        let read = |name| recipe(host.home(), "app", name).unwrap();
        let hosts = |name| Vec::from_iter(read(name).unwrap().allow.into_iter().map(|it| it.host));
        let [c, git] = ["c.example", "git.example"].map(|name| Host::parse(name).unwrap());
        assert!(hosts("Gemfile") == [c.clone()] && hosts("Gemfile.lock") == [c, git]);
        assert_eq!(
            read("Gemfile.lock").unwrap().inputs.join(" "),
            "app/Gemfile app/.ruby-version app/app.gemspec app/Gemfile.lock"
        );
        host.write("app/vendor/cache/b-1.gem", "");
        assert!(read("Gemfile.lock").is_none());
    }
}
