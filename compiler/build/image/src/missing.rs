//! From a failed command's output to the Debian packages that the image lacks.

use std::collections::BTreeSet;

use envc_schema::matches_glob;

/// Packages, and the programs, headers, `-l` flags and pkg-config modules that they provide.
const PROVIDERS: &[(&str, &str)] = &[
    ("gcc libc6-dev", "gcc cc *-linux-gnu-gcc stdio.h stdlib.h limits.h crt1.o Scrt1.o"),
    ("g++", "g++ c++ *-linux-gnu-g++ cc1plus -lstdc++"),
    ("gfortran", "gfortran"),
    ("clang", "clang clang++"),
    ("make", "make gmake"),
    ("cmake", "cmake"),
    ("ninja-build", "ninja"),
    ("pkg-config", "pkg-config pkgconf"),
    ("autoconf automake libtool", "autoconf autoreconf automake aclocal libtoolize"),
    ("git", "git"),
    ("curl ca-certificates", "curl"),
    ("wget ca-certificates", "wget"),
    ("unzip", "unzip"),
    ("xz-utils", "xz"),
    ("patch", "patch"),
    ("python3", "python3"),
    ("python3-dev", "Python.h"),
    ("protobuf-compiler", "protoc"),
    ("libpq-dev", "pg_config pg_config.h libpq-fe.h libpq -lpq"),
    (
        "default-libmysqlclient-dev pkg-config",
        "mysql_config mariadb_config mysql.h mysql/mysql.h mysqlclient -lmysqlclient",
    ),
    ("libsqlite3-dev", "sqlite3.h -lsqlite3"),
    ("libxml2-dev", "xml2-config libxml/*.h libxml-2.0 -lxml2"),
    ("libxslt1-dev", "xslt-config libxslt/*.h libxslt -lxslt"),
    ("libffi-dev", "ffi.h libffi -lffi"),
    ("libssl-dev", "openssl/*.h libssl libcrypto -lssl -lcrypto"),
    ("libcairo2-dev", "cairo.h cairo/*.h cairo pixman-1 -lcairo"),
    ("libpango1.0-dev", "pango/*.h pango pangocairo"),
    ("libglib2.0-dev", "glib.h glib-2.0 gobject-2.0"),
    ("zlib1g-dev", "zlib.h zlib -lz"),
    ("libbz2-dev", "bzlib.h -lbz2"),
    ("liblzma-dev", "lzma.h liblzma -llzma"),
    ("libyaml-dev", "yaml.h yaml-0.1 -lyaml"),
    ("libjpeg-dev", "jpeglib.h libjpeg -ljpeg"),
    ("libpng-dev", "png.h libpng -lpng"),
    ("libfreetype-dev", "ft2build.h freetype2"),
    ("libcurl4-openssl-dev", "curl-config curl/*.h libcurl -lcurl"),
    ("libkrb5-dev", "krb5-config gssapi/*.h"),
    ("libldap-dev", "lber.h ldap.h"),
    ("libsasl2-dev", "sasl/*.h"),
    ("libdbus-1-dev", "dbus/*.h dbus-1"),
    ("libudev-dev", "libudev.h libudev"),
    ("libasound2-dev", "alsa/*.h alsa"),
    ("unixodbc-dev", "sql.h"),
];

/// What build scripts say in words of their own.
const PHRASES: &[(&str, &str)] = &[
    ("libxml2 and libxslt development packages", "libxml2-dev libxslt1-dev"),
    ("Could not find directory of OpenSSL", "libssl-dev pkg-config"),
    ("Could NOT find OpenSSL", "libssl-dev"),
    ("`openssl` required by", "libssl-dev"),
    ("Can not find valid pkg-config name", "default-libmysqlclient-dev pkg-config"),
    ("pkg-config command could not be found", "pkg-config"),
    ("CMake must be installed", "cmake"),
    ("is `cmake` not installed", "cmake"),
    ("No CMAKE_C_COMPILER could be found", "gcc libc6-dev"),
    ("no acceptable C compiler found", "gcc libc6-dev"),
    ("No CMAKE_CXX_COMPILER could be found", "g++"),
    ("Unable to find libclang", "libclang-dev"),
    ("Could not find any Python installation", "python3"),
];

/// A name stands just before one of these, or just after one of the next.
const ENDINGS: &[&str] = &[
    ": No such file or directory",
    " failed: No such file or directory",
    ": not found",
    ": command not found",
    " not found",
    " file not found",
    " executable not found",
    ": executable file not found",
    " was not found",
    ", required by",
    " required by",
];
const BEGINNINGS: &[&str] = &[
    "No package ",
    "cannot find ",
    "cannot execute ",
    "not found: ",
    "failed to find tool ",
    "No such file or directory: ",
];

/// Advice for a command that failed with this output, if that shows something to be missing.
pub fn advice_on_missing(output: &[String]) -> Option<String> {
    let (mut packages, mut unknown) = (BTreeSet::new(), None);
    for line in output {
        let said = PHRASES.iter().filter(|(phrase, _)| line.contains(*phrase));
        packages.extend(said.flat_map(|(_, packages)| packages.split(' ')));
        for name in names(line) {
            let provides = |all: &str| all.split(' ').any(|pattern| matches_glob(pattern, name));
            match PROVIDERS.iter().find(|(_, all)| provides(all)) {
                Some((found, _)) => packages.extend(found.split(' ')),
                None if is_surely_missing(name, line) => unknown = Some(name),
                None => {}
            }
        }
    }
    if !packages.is_empty() {
        let line = Vec::from_iter(packages).join(" ");
        return Some(format!("the image seems to lack something; add `apt {line}` to `image`"));
    }
    unknown.map(|name| {
        format!(
            "the image seems to lack `{name}`; add its package to `apt` in `image` (`apt-file \
             search` finds it, and a library's ends in `-dev`)"
        )
    })
}

fn names(line: &str) -> Vec<&str> {
    let before =
        ENDINGS.iter().filter_map(|end| line.split_once(*end)?.0.split_whitespace().next_back());
    let after =
        BEGINNINGS.iter().filter_map(|start| line.split_once(*start)?.1.split_whitespace().next());
    let quotes = ['\'', '"', '`', '‘', '’', ',', ':'];
    let bare = before.chain(after).map(|word| word.trim_matches(quotes));
    bare.map(|name| name.strip_prefix("/usr/bin/").unwrap_or(name)).collect()
}

/// Many lines about other things have the same words.
fn is_surely_missing(name: &str, line: &str) -> bool {
    let is_program = [": not found", ": command not found"].iter().any(|end| line.ends_with(*end))
        && line.contains("sh: ")
        && !name.contains('/');
    let is_header =
        line.contains("fatal error") && (name.ends_with(".h") || name.ends_with(".hpp"));
    let is_module = line.contains("pkg-config search path") || line.contains("No package '");
    is_program || is_header || is_module || name.starts_with("-l")
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_missing_is_named_and_other_failures_are_not() {
        for (line, expected) in [
            ("Error: pg_config executable not found.", "`apt libpq-dev`"),
            ("a.c:1:10: fatal error: openssl/ssl.h: No such file or directory", "`apt libssl-dev`"),
            ("a.c:1:10: fatal error: 'ffi.h' file not found", "`apt libffi-dev`"),
            ("error: command 'gcc' failed: No such file or directory", "`apt gcc libc6-dev`"),
            ("error: linker `cc` not found", "`apt gcc libc6-dev`"),
            ("gyp ERR! stack Error: not found: make", "`apt make`"),
            ("make: g++: No such file or directory", "`apt g++`"),
            ("/usr/bin/ld: cannot find -lz: No such file or directory", "`apt zlib1g-dev`"),
            ("Package 'cairo', required by 'virtual:world', not found", "`apt libcairo2-dev`"),
            ("/bin/sh: 1: cmake: not found", "`apt cmake`"),
            ("/bin/sh: 1: rare: not found", "lack `rare`"),
            ("a.c:1:10: fatal error: rare.h: No such file or directory", "lack `rare.h`"),
            ("make: *** No rule to make target 'all'.  Stop.", ""),
            ("cat: notes.txt: No such file or directory", ""),
            ("error: package left-pad was not found", ""),
        ] {
            let advice = super::advice_on_missing(&[line.into()]).unwrap_or_default();
            assert!(advice.contains(expected), "{line}: {advice}");
            assert_eq!(advice.is_empty(), expected.is_empty(), "{line}: {advice}");
        }
    }
}
