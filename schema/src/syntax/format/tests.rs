use kdl::KdlDocument;

use super::*;
use crate::MemoryFiles;
use crate::tests::Random;

fn formatted(text: &str) -> Result<String, Vec<Problem>> {
    let mut files = MemoryFiles::default();
    files.write("/envc.kdl", text);
    format(&files, Path::new("/envc.kdl"), &mut Sources::default()).map(|(_, text)| text)
}

#[test]
fn layout() {
    for (before, after) in [
        ("", ""),
        ("\n\n a   b\t c = 1  \n\n\n\nd", "a b c=1\n\nd\n"),
        ("a{b;c{d;};;e { }}", "a { b; c { d }; e {} }\n"),
        ("a { b; c\n\n d\n\n}", "a {\n    b\n    c\n\n    d\n}\n"),
        ("a {\n\n\t// note \nb   // why\n}// end", "a {\n    // note \n    b   // why\n} // end\n"),
        ("a; // one\nb; /* two */ c", "a // one\nb\n/* two */ c\n"),
        ("/- a /- b=1 /- {\nc\n}", "/-a /-b=1 /-{\n    c\n}\n"),
        ("a \\  \nb \\ // more\n  c", "a \\\n    b \\ // more\n    c\n"),
        ("a \\\n\n\nb", "a \\\n\nb\n"),
        ("a 0x1F 1_0.50 #\"\\\"# \"\\u{41}\"", "a 0x1F 1_0.50 #\"\\\"# \"\\u{41}\"\n"),
        ("a { b \"\"\"\n  x  \n \"\"\" }", "a {\n    b \"\"\"\n  x  \n \"\"\"\n}\n"),
    ] {
        assert_eq!(formatted(before).unwrap(), after, "{before}");
    }
}

#[test]
fn a_block_past_the_width_is_opened() {
    let fits = format!("a {{ b {}; c }}\n", "é".repeat(WIDTH - 11));
    assert_eq!(formatted(&fits).unwrap(), fits);
    assert_eq!(formatted(&format!("a{fits}")).unwrap().lines().count(), 4);
}

#[test]
fn a_tidy_file_is_unchanged() {
    let lines = include_str!("../../tests/full.kdl").split_inclusive('\n');
    let text: String = lines.filter(|line| line.len() <= WIDTH || !line.contains('{')).collect();
    assert_eq!(formatted(&text).unwrap(), text);
}

#[test]
fn faults_are_refused() {
    for text in ["a {", "a true", "a b=1 b=2", "a /* b", "a \"b"] {
        assert!(formatted(text).is_err(), "{text}");
    }
    let grows_too_large =
        format!("{}{}{}", "a {\n".repeat(15), "//\n".repeat(20_000), "}".repeat(15));
    assert!(formatted(&grows_too_large).unwrap_err()[0].message.contains("too large"));
}

const SPACES: &[&str] =
    &[" ", " ", " ", " ", "  ", "\t", "\u{A0}", " /* N; { */ ", " \\\n", " \\ // N\n "];
const SLASHDASHES: &[&str] = &["", "", "", "", "", "", "", "/-", "/- ", "/-\n"];
const VALUES: &[&str] = &["éN", "0xN", "N.10", "\"a  //N;\"", "#\"\\N\"#", "\"\"\"\n  N \n \"\"\""];
const ENDS: &[&str] = &[";", "; ", " ;", "\n", "\n", ";\n", "   // N\n", "; /* N */\n", " \\\n\n"];

/// Writes untidy documents, and remembers the comments and values that went into each.
#[derive(Default)]
struct Generator {
    random: Random,
    text: String,
    to_keep: Vec<String>,
}

impl Generator {
    /// Writes one of `choices`, with a number that occurs nowhere else in place of `N`.
    fn write(&mut self, choices: &[&str]) {
        let choice = choices[self.random.below(choices.len())];
        let written = choice.replace('N', &(1_000_000 + self.text.len()).to_string());
        if choice.contains('N') {
            self.to_keep.push(written.trim_matches([' ', '\n', '\\', ';']).into());
        }
        self.text += &written;
    }

    fn nodes(&mut self, depth: usize) {
        for _ in 0..self.random.below(4) {
            self.write(&["", "", "", " ", "\n\n\n", "  // N }\n", "/* N\n  /* b */ */", "\\\n"]);
            self.write(SLASHDASHES);
            self.write(&["nodeN", "\"node N\""]);
            for _ in 0..self.random.below(3) {
                self.write(SPACES);
                self.write(SLASHDASHES);
                self.write(&["", "", "keyN=", "keyN = "]);
                self.write(VALUES);
            }
            if depth < 3 && self.random.below(2) == 0 {
                self.write(&["{", " { ", " {\n", " { // N\n", " /-{"]);
                self.nodes(depth + 1);
                self.text += "}";
            }
            self.write(ENDS);
        }
    }
}

/// What the kdl crate reads in `text`, with none of envc's screening.
fn independent_reading(text: &str) -> Option<String> {
    let mut document = KdlDocument::parse_v2(text).ok()?;
    document.autoformat_no_comments();
    Some(document.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn any_document_keeps_its_comments_values_and_meaning_and_settles_at_once() {
    let mut compared = 0;
    for seed in 0..400 {
        let mut generator = Generator { random: Random(seed), ..Generator::default() };
        generator.nodes(0);
        let Generator { text, to_keep, .. } = generator;
        let once = formatted(&text).unwrap_or_else(|problems| panic!("{problems:?} in\n{text}"));
        assert_eq!(formatted(&once).unwrap(), once, "seed {seed}:\n{text}");

        let mut rest = once.as_str();
        for kept in &to_keep {
            let kept = kept.trim_end_matches([' ', '=']);
            rest = rest.split_once(kept).unwrap_or_else(|| panic!("lost {kept} from\n{text}")).1;
        }
        assert_eq!(once.matches("/-").count(), text.matches("/-").count(), "seed {seed}");
        if let Some(reading) = independent_reading(&text) {
            assert_eq!(independent_reading(&once), Some(reading), "seed {seed}:\n{text}\n{once}");
            compared += 1;
        }
    }
    assert!(compared > 200, "only {compared} documents were compared");
}
