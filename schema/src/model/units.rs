//! Lengths of time, dates and sizes.

use std::fmt;

pub use jiff::civil::Date;

const TIME_UNITS: &[(&str, u64)] = &[("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];

model! {
    /// A length of time, in seconds.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct Duration(pub u64);
}

impl Duration {
    pub fn parse(text: &str) -> Result<Self, String> {
        quantity(text, TIME_UNITS).map(Self).ok_or_else(|| {
            "write a whole number above zero and one of s, m, h and d, such as \"4h\"".into()
        })
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = TIME_UNITS.iter().find(|(_, size)| self.0.is_multiple_of(*size));
        let (unit, size) = exact.unwrap_or(&("s", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// In bytes, from such as "4GiB". The error says how to write one.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];
    quantity(text, &units).ok_or_else(|| {
        "write a whole number above zero and one of KiB, MiB, GiB and TiB, such as \"4GiB\"".into()
    })
}

/// Reads a date in the one spelling that no country misreads.
pub fn parse_date(text: &str) -> Result<Date, String> {
    let date = text.parse::<Date>().ok().filter(|date| date.to_string() == text);
    date.ok_or_else(|| "write a real date as YYYY-MM-DD".into())
}

fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, size) = units.iter().find(|(name, _)| *name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(*size).filter(|total| *total > 0)
}
