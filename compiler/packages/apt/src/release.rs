//! A `Release` file: an archive's date and the hashes of its indexes.

use envc_deb::{Paragraph, paragraphs};
use envc_store::{Blob, Digest};
use jiff::Timestamp;

pub(crate) struct Release<'a>(Paragraph<'a>);

impl<'a> Release<'a> {
    /// Takes the first paragraph that lists hashes, so it also reads an unverified `InRelease`.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        paragraphs(text).find(|paragraph| paragraph.get("SHA256").is_some()).map(Self)
    }

    pub(crate) fn get(&self, field: &str) -> Option<&'a str> {
        self.0.get(field)
    }

    pub(crate) fn says_yes(&self, field: &str) -> bool {
        self.get(field).is_some_and(|value| value.eq_ignore_ascii_case("yes"))
    }

    /// An archive need not list an index that is empty, if it names both of these.
    pub(crate) fn omits_as_empty(&self, component: &str, architecture: &str) -> bool {
        let words = |field| self.get(field).unwrap_or_default().split_whitespace();
        let index = format!("{component}/binary-{architecture}/Packages");
        // Security archives write `updates/main`.
        words("Components")
            .any(|name| name == component || name.ends_with(&format!("/{component}")))
            && words("Architectures").any(|name| name == architecture)
            && !words("SHA256").any(|word| word.starts_with(&index))
    }

    /// Whether packages for every architecture may be only in `binary-all`.
    pub(crate) fn keeps_all_apart(&self) -> bool {
        self.get("Architectures").is_none_or(|list| list.split_whitespace().any(|a| a == "all"))
            && self.get("No-Support-for-Architecture-all").is_none()
    }

    /// `None` if the field is absent or is not a date.
    pub(crate) fn time(&self, field: &str) -> Option<Timestamp> {
        let text = self.get(field)?;
        // Archives write `UTC`, which RFC 2822 lacks, and pad the hour with a space.
        let mut words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
        for word in &mut words {
            match word.as_str() {
                "UTC" | "Z" => *word = "+0000".into(),
                time if time.find(':') == Some(1) => word.insert(0, '0'),
                _ => {}
            }
        }
        let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
        parser.parse_timestamp(words.join(" ")).ok()
    }

    pub(crate) fn file(&self, path: &str) -> Option<Blob> {
        self.get("SHA256")?.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let (hash, size) = (words.next()?, words.next()?);
            words.next().filter(|name| *name == path)?;
            Some(Blob { digest: Digest::from_hex(hash)?, size: size.parse().ok()? })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_dates_as_archives_write_them() {
        let expected = "2024-04-25T05:10:33Z".parse().ok();
        for date in ["Thu, 25 Apr 2024  5:10:33 UTC", "Thu, 25 Apr 2024 07:10:33 +0200"] {
            let text = format!("Date: {date}\nSHA256:\n");
            assert_eq!(Release::parse(&text).unwrap().time("Date"), expected, "{date}");
        }
    }

    #[test]
    fn reads_binary_all_unless_the_architectures_rule_it_out() {
        let apart =
            |fields: &str| Release::parse(&format!("{fields}SHA256:\n")).unwrap().keeps_all_apart();
        assert!(apart("") && apart("Architectures: all amd64\n"));
        assert!(!apart("Architectures: amd64\n"));
    }
}
