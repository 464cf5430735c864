//! Ruby projects that use Bundler.

use super::go::series;
use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

pub(super) const FILES: ProjectFiles =
    ProjectFiles { signs: &["Gemfile", "gems.rb"], is_workspace: |_| false, detect };

/// Most bundles have a native extension, and rdoc's needs libyaml.
const FROM_DEBIAN: [&str; 8] =
    ["gcc", "g++", "libc6-dev", "make", "libyaml-dev", "ruby", "ruby-bundler", "ruby-dev"];
/// conda-forge's Ruby compiles only with conda-forge's compilers.
const BESIDE_CONDA_RUBY: [&str; 4] = ["c-compiler", "cxx-compiler", "make", "pkg-config"];

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let (gemfile, lock) = match folder.has("Gemfile") {
        true => ("Gemfile", "Gemfile.lock"),
        false => ("gems.rb", "gems.locked"),
    };
    let text = folder.text(gemfile);
    let demand = text.lines().find_map(|line| line.strip_prefix("ruby "));
    let is_exact = |it: &&str| it.starts_with(|first: char| first.is_ascii_digit());
    let exact = demand.and_then(|it| it.split(['"', '\'']).nth(1)).filter(is_exact);
    // Bundler refuses any other version than one that the Gemfile demands.
    let pinned = folder.pinned_version("ruby");
    let pinned = if demand.is_some() { pinned } else { pinned.as_deref().map(series) };
    match exact.map(String::from).or(pinned) {
        Some(version) => {
            needs.conda.push(format!("ruby={version}"));
            needs.conda.extend(BESIDE_CONDA_RUBY.map(String::from));
        }
        None => needs.apt.extend(FROM_DEBIAN.map(String::from)),
    }

    let is_lock = |line: &str| line.trim().trim_start_matches('/') == lock;
    let is_ignored = folder.text(".gitignore").lines().any(is_lock);
    let file = if folder.has(lock) && !is_ignored { lock } else { gemfile };
    needs.image.push(format!("dependencies gem={:?}", folder.path(file)));
    if file == gemfile && !is_ignored {
        needs.setup.push(format!("echo {lock} >> $(git rev-parse --git-path info/exclude)"));
    }
    needs.setup.push("bundle install --local".into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::projects::fake::needs_of;

    #[test]
    fn the_lock_is_named_only_if_the_repository_keeps_it() {
        let files = [("Gemfile", ""), ("Gemfile.lock", ""), (".gitignore", "/Gemfile.lock\n")];
        let [bare, locked, ignored] =
            [1, 2, 3].map(|count| needs_of(FILES, "app", &files[..count]));
        assert_eq!(locked.image, [r#"dependencies gem="app/Gemfile.lock""#]);
        assert_eq!(ignored.image, [r#"dependencies gem="app/Gemfile""#]);
        assert_eq!(ignored.setup, ["bundle install --local"]);
        assert!(bare.setup[0].contains("info/exclude") && bare.conda.is_empty());
    }

    #[test]
    fn a_version_is_exact_only_if_the_gemfile_demands_it() {
        for (gemfile, expected) in [
            ("", "ruby=3.4"),
            ("ruby file: '.ruby-version'", "ruby=3.4.1"),
            ("ruby \"3.2.2\"", "ruby=3.2.2"),
        ] {
            assert_eq!(
                needs_of(FILES, "app", &[("Gemfile", gemfile), ("ruby", "3.4.1")]).conda[0],
                expected
            );
        }
    }
}
