//! Values that can be set only once, and which of several settings wins.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::Reader;
use crate::{Problem, Spanned};

/// An environment or one of its templates.
pub(super) type Layer = usize;

/// For each layer, the layers that it uses, directly or not, and therefore overrides.
#[derive(Default)]
pub(super) struct Layers(BTreeMap<Layer, BTreeSet<Layer>>);

impl Layers {
    pub(super) fn add(&mut self, layer: Layer) {
        self.0.entry(layer).or_default();
    }

    pub(super) fn contains(&self, layer: Layer) -> bool {
        self.0.contains_key(&layer)
    }

    pub(super) fn set_above(&mut self, upper: Layer, lower: Layer) {
        let below = self.0.get(&lower).cloned().unwrap_or_default();
        self.0.entry(upper).or_default().extend(below.into_iter().chain([lower]));
    }

    fn is_above(&self, upper: Layer, lower: Layer) -> bool {
        self.0.get(&upper).is_some_and(|below| below.contains(&lower))
    }
}

type Offers<T> = Vec<(Layer, Spanned<T>)>;

/// Every place that sets a single-valued setting, keyed by the setting's name in messages.
pub(super) struct Choices<T>(Vec<(String, Offers<T>)>);

impl<T> Default for Choices<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Choices<T> {
    pub(super) fn offer(&mut self, what: &str, layer: Layer, value: Option<Spanned<T>>) {
        let Some(value) = value else { return };
        match self.0.iter_mut().find(|(known, _)| known == what) {
            Some((_, offers)) => offers.push((layer, value)),
            None => self.0.push((what.into(), vec![(layer, value)])),
        }
    }

    /// The winner for each value, in the order in which the values were first set.
    pub(super) fn all(self, layers: &Layers, reader: &mut Reader) -> Vec<Spanned<T>> {
        let settings = self.0.into_iter();
        settings.filter_map(|(what, offers)| settle(&what, offers, layers, reader)).collect()
    }

    pub(super) fn one(self, layers: &Layers, reader: &mut Reader) -> Option<Spanned<T>> {
        self.all(layers, reader).pop()
    }
}

fn settle<T: PartialEq>(
    what: &str,
    offers: Offers<T>,
    layers: &Layers,
    reader: &mut Reader,
) -> Option<Spanned<T>> {
    let mut firsts = BTreeMap::new();
    for (layer, value) in &offers {
        let first = *firsts.entry(*layer).or_insert(value.span);
        if first != value.span {
            let problem = Problem::at(value.span, format!("{what} is set twice"));
            reader.report(problem.see(first, "first set here").help("keep one of them"));
        }
    }
    let mut standing = offers.into_iter().filter(|(layer, value)| {
        firsts[layer] == value.span && !firsts.keys().any(|upper| layers.is_above(*upper, *layer))
    });
    let (_, winner) = standing.next()?;
    for (_, rival) in standing.filter(|(_, rival)| *rival != winner) {
        reader.report(
            Problem::at(rival.span, format!("two templates disagree on {what}"))
                .see(winner.span, "set differently here")
                .help("set it in the environment itself, which overrides both"),
        );
    }
    Some(winner)
}
