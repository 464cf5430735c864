use super::LockFile;

/// `HASH` stands for a well-formed SHA-512, and `FORTY` for a commit or a SHA-1.
fn read(name: &str, text: &str) -> Result<String, String> {
    let text = text.replace("HASH", &format!("sha512-{}==", "A".repeat(86)));
    let text = text.replace("FORTY", &"0".repeat(40));
    let names = |bytes: &[u8]| match LockFile::read(name, bytes, Some("amd64")) {
        Ok(file) => {
            let all = (file.packages.into_keys())
                .chain(file.unpinned.iter().map(|(key, it)| format!("{key}?{}", it.integrity)))
                .chain(file.downloads.into_keys())
                .chain(file.git.keys().map(|it| format!("{}#{}", it.url, &it.commit[..2])))
                .chain(file.is_served.then(|| "(served)".to_owned()));
            Ok(Vec::from_iter(all).join(" "))
        }
        Err(error) => Err(error.help.map(|_| error.message).unwrap()),
    };
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let found = names(text.as_bytes());
    assert_eq!([&names(windows.as_bytes()), &names(&wide)], [&found; 2]);
    found
}

fn npm(entries: &str) -> Result<String, String> {
    read("a.json", &format!("{{\"lockfileVersion\": 3, \"packages\": {{\n{entries}\n}}}}"))
}

#[test]
fn npm_needs_only_the_tarballs_that_it_would_fetch() {
    let entries = r#""": {"bundleDependencies": ["own"]},
        "apps/web": {"version": "1.0.0"},
        "apps/web/node_modules/@s/a": {"version": "1.0.0", "integrity": "sha1-AAAA HASH"},
        "node_modules/web": {"resolved": "apps/web", "link": true},
        "node_modules/alias": {"name": "real", "version": "2.0.0", "integrity": "HASH",
            "resolved": "https://npm.example/real/-/real-2.0.0.tgz", "bundleDependencies": ["in"]},
        "node_modules/alias/node_modules/in": {"version": "1.0.0", "inBundle": true},
        "node_modules/own": {"version": "1.0.0", "inBundle": true, "integrity": "HASH"},
        "node_modules/mac": {"version": "1.0.0", "optional": true, "os": ["darwin"]},
        "node_modules/arm": {"version": "1.0.0", "optional": true, "cpu": ["!x64"]},
        "node_modules/musl": {"version": "1.0.0", "optional": true, "libc": "musl"},
        "node_modules/ours": {"version": "1.0.0", "optional": true, "integrity": "HASH",
            "os": ["!win32"], "cpu": ["arm64", "x64"]}"#;
    assert_eq!(npm(entries).unwrap(), "@s/a@1.0.0 ours@1.0.0 own@1.0.0 real@2.0.0");
}

#[test]
fn npm_locks_packages_without_a_registry_or_a_hash() {
    for (fields, expected) in [
        (
            r#""resolved": "git+ssh://git@github.com/o/a.git#FORTY""#,
            "https://github.com/o/a.git#00",
        ),
        (r#""resolved": "https://dl.example/1.tgz""#, "https://dl.example/1.tgz"),
        (r#""resolved": "file:a.tgz", "integrity": "HASH""#, ""),
        (r#""dev": true"#, "a@1.0.0?"),
    ] {
        let found = npm(&format!(r#""node_modules/a": {{"version": "1.0.0", {fields}}}"#));
        assert_eq!(found.unwrap(), format!("{expected} (served)").trim_start());
    }
    let like_a_registry = r#""": {"dependencies": {"a": "https://dl.example/a-1.tgz"}},
        "node_modules/a": {"version": "1.0.0", "resolved": "https://dl.example/a-1.tgz"}"#;
    assert_eq!(npm(like_a_registry).unwrap(), "https://dl.example/a-1.tgz (served)");
    let first = r#"{"lockfileVersion": 1, "dependencies": {
        "alias": {"version": "npm:@s/a@1.0.0", "integrity": "HASH", "dependencies": {
            "in": {"version": "1.0.0", "bundled": true},
            "g": {"version": "gitlab:o/g#FORTY"}}}}}"#;
    assert_eq!(read("a.json", first).unwrap(), "@s/a@1.0.0 https://gitlab.com/o/g.git#00 (served)");
}

#[test]
fn yarn_1_names_tarballs_by_their_addresses() {
    let lock = r#"# yarn lockfile v1

"@s/a@^1.0.0", "@s/a@~1.0.0":
  version "1.0.0"
  resolved "https://mirror.example/npm/@s/a/-/@s/a-1.0.0.tgz#FORTY"
  integrity "sha1-AAAA HASH"
  dependencies:
    version "^2"

"alias@npm:old@1":
  version "1.0.0"
  resolved "https://npm.example/old/download/old-1.0.0.tgz#FORTY"

d@o/d:
  version "1.0.0"
  resolved "https://dl.example/o/d/tar.gz/1"

"g@git+ssh://git@git.example/g.git":
  version "1.0.0"
  resolved "git+ssh://git@git.example/g.git#FORTY"

"near@file:lib":
  version "1.0.0"
"#;
    let expected = "@s/a@1.0.0 old@1.0.0?sha1-AAAAAAAAAAAAAAAAAAAAAAAAAAA= \
                    https://dl.example/o/d/tar.gz/1 ssh://git@git.example/g.git#00 (served)";
    assert_eq!(read("web/yarn.lock", lock).unwrap(), expected);
}

#[test]
fn berry_skips_a_foreign_package_unless_it_patches_it() {
    let lock = r#"__metadata: {version: 8}
a: {resolution: "@s/a@npm:1.0.0::__archiveUrl=x", conditions: "(os=aix | os=linux) & !cpu=arm"}
b: {resolution: "mac@npm:1.0.0", conditions: os=darwin}
c: {resolution: "fs@npm:1.0.0", conditions: os=darwin}
d: {resolution: "fs@patch:fs@npm%3A1.0.0#optional!builtin<compat/fs>::version=1.0.0"}
e: {resolution: "own@workspace:."}
f: {resolution: "g@https://git.example/g.git#workspace=g&commit=FORTY"}
"#;
    let expected = "@s/a@1.0.0? fs@1.0.0? https://git.example/g.git#00 (served)";
    assert_eq!(read("yarn.lock", lock).unwrap(), expected);
}

#[test]
fn bun_has_a_list_for_each_package() {
    let lock = r#"{"lockfileVersion": 1, "packages": {
        "alias": ["@s/a@1.0.0", "", {"os": ["linux", "aix"]}, "HASH"],
        "mac": ["mac@1.0.0", "", {"os": "darwin"}, "HASH"],
        "alias/in": ["in@1.0.0", "", {"bundled": true}, "HASH"],
        "b": ["b@https://npm.example/b/-/b-2.0.0.tgz", {}],
        "h": ["h@github:o/h#0abc123", {}, "o-h-0abc123"],
        "own": ["own@workspace:libs/own"],
    }}"#;
    let expected = "@s/a@1.0.0 b@2.0.0? https://api.github.com/repos/o/h/tarball/0abc123 (served)";
    assert_eq!(read("bun.lock", lock).unwrap(), expected);
}

#[test]
fn what_cannot_be_fetched_safely_is_named_with_its_line() {
    for (fields, why) in [
        (r#""resolved": "git+https://token@git.example/a.git#FORTY""#, "has a login"),
        (r#""resolved": "https://dl.example/1.tgz?token""#, "has a login or a query"),
        (r#""resolved": "git+https://git.example/a.git#main""#, "comes from git, and"),
        (r#""resolved": "http://dl.example/1.tgz""#, "has an `http` address"),
        (r#""integrity": "sha512-AAAA""#, "has a damaged `integrity`"),
        (r#""integrity": "HASH", "version": "1/../../x""#, "has no exact version"),
    ] {
        let error = npm(&format!(r#""node_modules/a": {{"version": "1.0.0", {fields}}}"#));
        let error = error.unwrap_err();
        assert!(error.starts_with(&format!("a.json:2: `a` {why}")) && !error.contains("token"));
    }
    let escaping = npm(r#""node_modules/../a": {"version": "1.0.0", "integrity": "HASH"}"#);
    assert_eq!(escaping.unwrap_err(), "a.json:2: `../a` is not a package's name");
}

#[test]
fn pnpm_skips_a_foreign_package_only_if_every_use_is_optional() {
    let nine = "---
lockfileVersion: '9.0'
packages:
  plugin@1.0.0: {resolution: {integrity: HASH}}
---
lockfileVersion: '9.0'
packages:
  '@s/a@1.0.0': {resolution: {integrity: HASH}, os: [darwin]}
  mac@1.0.0: {resolution: {integrity: HASH}, os: [darwin]}
  lib@file:lib: {resolution: {directory: lib, type: directory}}
snapshots:
  '@s/a@1.0.0(b@1.0.0)': {optional: true}
  '@s/a@1.0.0(b@2.0.0)': {}
  mac@1.0.0: {optional: true}
";
    assert_eq!(read("a.yaml", nine).unwrap(), "@s/a@1.0.0 plugin@1.0.0");
    let six = "lockfileVersion: '6.0'
packages:
  /@s/a@1.0.0(b@1.0.0): {resolution: {integrity: HASH}}
  /mac@1.0.0: {resolution: {integrity: HASH}, os: [darwin], optional: true}
";
    assert_eq!(read("a.yaml", six).unwrap(), "@s/a@1.0.0");
}

#[test]
fn pnpm_fetches_some_packages_from_elsewhere() {
    for (version, resolution, expected) in [
        (
            "git+x",
            "type: git, repo: 'git@git.example:a', commit: 'FORTY'",
            "ssh://git@git.example/a#00",
        ),
        ("https://dl.example/a", "tarball: 'https://dl.example/a'", "https://dl.example/a"),
        ("1.0.0", "tarball: 'https://npm.example/a', integrity: HASH", "a@1.0.0"),
        ("1.0.0", "", "a@1.0.0?"),
    ] {
        let entry = format!("a@{version}:\n    resolution: {{{resolution}}}");
        let found = read("a.yaml", &format!("lockfileVersion: '9.0'\npackages:\n  {entry}\n"));
        assert_eq!(found.unwrap(), format!("{expected} (served)"));
    }
    let five = "lockfileVersion: 5.4
packages:
  /@s/a_b/1.0.0_@s+c@1.0.0: {resolution: {integrity: HASH}}
";
    assert_eq!(read("a.yaml", five).unwrap(), "@s/a_b@1.0.0 (served)");
}

#[test]
fn other_files_and_versions_are_refused() {
    for (name, text, start) in [
        (
            "a.json",
            "{\n\"lockfileVersion\": 9, \"dependencies\": {}}",
            "a.json:2: this is not a pack",
        ),
        ("a.json", "{\n<<<<<<< HEAD\n}", "a.json:2: this is not valid JSON"),
        ("a.yaml", "lockfileVersion: 4\n", "a.yaml:1: this is not a pnpm-lock.yaml"),
        ("a.yaml", "# nothing\n", "a.yaml:1: the file is empty"),
        ("yarn.lock", "# yarn\n<<<<<<< HEAD\n", "yarn.lock:2: this is not a line"),
        ("bun.lock", "{}", "bun.lock:1: this is not a bun.lock"),
        ("deno.lock", "{}", "`deno.lock` is not a lock file of npm"),
    ] {
        let error = read(name, text).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
