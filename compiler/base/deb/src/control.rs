//! deb822 paragraphs. Values stay slices of the input with their continuation lines as written:
//! dpkg's database needs them verbatim, and an index has a million of them.

/// One paragraph, without the blank lines around it.
#[derive(Clone, Copy, Debug)]
pub struct Paragraph<'a>(&'a str);

pub fn paragraphs(text: &str) -> impl Iterator<Item = Paragraph<'_>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let is_blank = |line: &&str| line.trim_ascii().is_empty();
        let gap: usize = rest.split_inclusive('\n').take_while(is_blank).map(str::len).sum();
        rest = &rest[gap..];
        let length = rest.split_inclusive('\n').take_while(|l| !is_blank(l)).map(str::len).sum();
        let (paragraph, after) = rest.split_at(length);
        rest = after;
        (length > 0).then_some(Paragraph(paragraph))
    })
}

impl<'a> Paragraph<'a> {
    /// Field names are matched without regard to case.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.fields().find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            loop {
                let mut lines = rest.split_inclusive('\n');
                let first = lines.next()?;
                let continued = lines.take_while(|line| line.starts_with([' ', '\t']));
                let (field, after) =
                    rest.split_at(first.len() + continued.map(str::len).sum::<usize>());
                rest = after;
                if let Some(colon) = first.find(':').filter(|_| !first.starts_with('#')) {
                    let value = field[colon + 1..].trim_start_matches([' ', '\t']);
                    return Some((&field[..colon], value.trim_ascii_end()));
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_fields_continuations_comments_and_crlf() {
        let text = "\nPackage: a\r\n# note: x\r\nDescription: one\r\n two\r\n \t\r\n\r\npackage:b";
        let all: Vec<_> = paragraphs(text).collect();
        assert_eq!(all.len(), 2);
        let first: Vec<_> = all[0].fields().collect();
        assert_eq!(first, [("Package", "a"), ("Description", "one\r\n two")]);
        assert_eq!(all[1].get("Package"), Some("b"));
    }
}
