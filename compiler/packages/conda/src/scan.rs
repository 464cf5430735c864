//! Finds the records of a repodata.json as it streams by, without parsing them.

use std::io;
use std::ops::Range;

/// Longer than any file name, and a bound on memory.
const LONGEST_KEY: usize = 1024;

/// Is given each record's file name, and the place of its JSON object.
type Found<'a> = dyn FnMut(&str, Range<u64>) + 'a;

#[derive(Default)]
pub(crate) struct Scanner {
    offset: u64,
    depth: usize,
    has_begun: bool,
    in_string: bool,
    is_escaped: bool,
    /// The last string outside a record, which at an opening brace is its key.
    key: Vec<u8>,
    in_packages: bool,
    start: u64,
}

impl Scanner {
    pub(crate) fn finish(self) -> io::Result<()> {
        let is_whole = self.has_begun && self.depth == 0;
        if is_whole { Ok(()) } else { Err(io::Error::other("it ends too early")) }
    }

    fn step(&mut self, byte: u8, offset: u64, found: &mut Found) -> io::Result<()> {
        match byte {
            // The mark that some editors put first counts as space.
            b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => {}
            b'{' if !self.has_begun => (self.has_begun, self.depth) = (true, 1),
            _ if self.depth == 0 => return Err(io::Error::other("it is not a JSON object")),
            b'"' => {
                self.in_string = true;
                if self.depth <= 2 {
                    self.key.clear();
                }
            }
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == 2 {
                    self.in_packages = matches!(&self.key[..], b"packages" | b"packages.conda");
                } else if self.depth == 3 {
                    self.start = offset;
                }
            }
            b'}' | b']' => {
                self.depth -= 1;
                if self.depth == 2
                    && self.in_packages
                    && let Ok(name) = str::from_utf8(&self.key)
                {
                    found(name, self.start..offset + 1);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the next piece of the text.
    pub(crate) fn scan(&mut self, bytes: &[u8], found: &mut Found) -> io::Result<()> {
        // Indexed, since iterators make an unoptimised build several times slower here.
        let (mut at, length) = (0, bytes.len());
        while at < length {
            let byte = bytes[at];
            if !self.in_string {
                self.step(byte, self.offset + at as u64, found)?;
            } else if byte == b'"' && !self.is_escaped {
                self.in_string = false;
            } else {
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                if self.depth <= 2 && self.key.len() < LONGEST_KEY {
                    self.key.push(byte);
                }
            }
            at += 1;
        }
        self.offset += length as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(text: &str, piece: usize) -> io::Result<Vec<String>> {
        let (mut scanner, mut found) = (Scanner::default(), Vec::new());
        let mut note = |name: &str, at: Range<u64>| {
            found.push(format!("{name} {}", &text[at.start as usize..at.end as usize]));
        };
        text.as_bytes().chunks(piece).try_for_each(|piece| scanner.scan(piece, &mut note))?;
        scanner.finish().map(|()| found)
    }

    #[test]
    fn records_are_found_wherever_the_stream_is_cut() {
        let record = r#"{"license": "}\"\\", "depends": ["a"], "packages": {"x": {}}}"#;
        let text = format!(
            "\u{feff}{{\"info\": {{\"a\": {{}}}},\r\n\"packages\": {{\"a\": {record}}}, \
             \"packages.conda\": {{\"b\": {{}}}}, \"removed\": [\"c\"]}}\n"
        );
        for piece in 1..20 {
            assert_eq!(scan(&text, piece).unwrap(), [format!("a {record}"), "b {}".into()]);
        }
        for damaged in ["", "<html>{}", "{}}", &text[..text.len() - 2]] {
            assert!(scan(damaged, 7).is_err(), "{damaged}");
        }
    }
}
