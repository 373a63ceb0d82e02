//! Precision, recall and F1 over whole entities.

use std::collections::BTreeMap;

use tealight_data::Entity;

/// Counts of entities over many texts, which give the scores of seqeval's default mode, from 0 to
/// 100. An entity is right if its type and both its ends are. A score of no entities is 0.
///
/// ```
/// # use tealight_data::Entity;
/// # use tealight_models::EntityScores;
/// let mut scores = EntityScores::default();
/// scores.add(&Entity::from_tags(["B-PER", "B-LOC"]), &Entity::from_tags(["B-PER", "O"]));
/// assert_eq!((scores.precision(), scores.recall()), (100.0, 50.0));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntityScores(BTreeMap<String, Counts>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Counts {
    expected: usize,
    found: usize,
    right: usize,
}

impl EntityScores {
    /// Adds one text's entities, each list in the order of the text.
    pub fn add(&mut self, expected: &[Entity], found: &[Entity]) {
        for entity in expected {
            self.0.entry(entity.label.clone()).or_default().expected += 1;
        }
        for entity in found {
            let place = expected.binary_search_by_key(&entity.words.start, |own| own.words.start);
            let counts = self.0.entry(entity.label.clone()).or_default();
            counts.found += 1;
            counts.right += usize::from(place.is_ok_and(|place| expected[place] == *entity));
        }
    }

    /// The share of the found entities that are right.
    pub fn precision(&self) -> f64 {
        percent(self.total(|own| own.right), self.total(|own| own.found))
    }

    /// The share of the expected entities that were found.
    pub fn recall(&self) -> f64 {
        percent(self.total(|own| own.right), self.support())
    }

    /// The harmonic mean of the two, over the entities of all types together.
    pub fn f1(&self) -> f64 {
        percent(2 * self.total(|own| own.right), self.total(|own| own.found) + self.support())
    }

    /// The number of expected entities.
    pub fn support(&self) -> usize {
        self.total(|own| own.expected)
    }

    /// The scores of each type that was expected or found, sorted by its name.
    pub fn by_type(&self) -> impl Iterator<Item = (&str, Self)> {
        self.0.iter().map(|(name, &counts)| (name.as_str(), Self([(name.clone(), counts)].into())))
    }

    fn total(&self, count: impl Fn(&Counts) -> usize) -> usize {
        self.0.values().map(count).sum()
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
