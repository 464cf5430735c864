use super::LockFile;

/// `HASH` stands for a well-formed SHA-512.
fn read(name: &str, text: &str) -> Result<String, String> {
    let text = text.replace("HASH", &format!("sha512-{}==", "A".repeat(86)));
    let names = |bytes: &[u8]| match LockFile::read(name, bytes, "amd64") {
        Ok(file) => Ok(Vec::from_iter(file.packages.into_keys()).join(" ")),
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
fn what_npm_locks_without_a_registry_and_a_hash_is_named_with_its_line() {
    for (fields, why) in [
        (r#""resolved": "git+ssh://me:token@git.example/a.git#1""#, "comes from git"),
        (r#""resolved": "file:a.tgz", "integrity": "HASH""#, "comes from a local file"),
        (r#""resolved": "https://dl.example/1.tgz", "integrity": "HASH""#, "comes from an address"),
        (r#""dev": true"#, "has no `integrity` hash"),
        (r#""integrity": "sha1-2jmj7l5rSw0yVb/vlWAYkK/YBwk=""#, "has no SHA-512"),
        (r#""integrity": "sha512-AAAA""#, "has no SHA-512"),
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
fn what_pnpm_would_fetch_from_elsewhere_is_named_with_its_line() {
    for (version, resolution, why) in [
        ("git+https://git.example/a#1", "type: git", "comes from git"),
        ("https://dl.example/a", "tarball: 'https://dl.example/a'", "comes from git or an address"),
        ("file:a.tgz", "tarball: 'file:a.tgz', integrity: HASH", "comes from a local file"),
        (
            "1.0.0",
            "tarball: 'https://npm.example/a', integrity: HASH",
            "is locked with a `tarball`",
        ),
        ("1.0.0", "", "has no `integrity` hash"),
    ] {
        let entry = format!("a@{version}:\n    resolution: {{{resolution}}}");
        let error = read("a.yaml", &format!("lockfileVersion: '9.0'\npackages:\n  {entry}\n"));
        let error = error.unwrap_err();
        assert!(error.starts_with(&format!("a.yaml:3: `a` {why}")), "{error}");
    }
}

#[test]
fn other_files_and_versions_are_refused() {
    for (name, text, start) in [
        (
            "a.json",
            "{\n\"lockfileVersion\": 1, \"dependencies\": {}}",
            "a.json:2: this is not a pack",
        ),
        ("a.json", "{\n<<<<<<< HEAD\n}", "a.json:2: this is not valid JSON"),
        ("a.yaml", "lockfileVersion: 5.4\n", "a.yaml:1: this is not a pnpm-lock.yaml"),
        ("a.yaml", "# nothing\n", "a.yaml:1: the file is empty"),
        ("yarn.lock", "# yarn\n", "`yarn.lock` is not a lock file of npm or pnpm"),
    ] {
        let error = read(name, text).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
