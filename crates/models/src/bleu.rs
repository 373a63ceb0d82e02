//! Corpus BLEU, as `sacrebleu` computes it by default.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

/// The longest run of words that is compared.
const ORDER: usize = 4;

/// How close translations are to one reference each, from 0 to 100.
///
/// It is `sacrebleu`'s `case:mixed|eff:no|tok:13a|smooth:exp`. Give it natural text, and not tokens.
/// That tokenizer does not cut scripts without spaces, so its score says little about them.
///
/// ```
/// # use tealight_models::Bleu;
/// let mut bleu = Bleu::default();
/// bleu.add("The candle is lit.", "The candle is lit .");
/// assert_eq!(bleu.score(), 100.0);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bleu {
    /// The translations' runs of 1 to 4 words.
    runs: [usize; ORDER],
    /// Those that the references have too.
    matches: [usize; ORDER],
    reference_words: usize,
}

impl Bleu {
    /// Counts one sentence.
    pub fn add(&mut self, translation: &str, reference: &str) {
        let texts = [translation, reference].map(spaced_out);
        let [translation, reference] = texts.each_ref().map(|text| words(text));
        self.reference_words += reference.len();
        for (length, (runs, matches)) in (1..).zip(self.runs.iter_mut().zip(&mut self.matches)) {
            let mut unmatched = HashMap::<_, usize>::new();
            reference.windows(length).for_each(|run| *unmatched.entry(run).or_default() += 1);
            for run in translation.windows(length) {
                *runs += 1;
                if let Some(count @ 1..) = unmatched.get_mut(run) {
                    *count -= 1;
                    *matches += 1;
                }
            }
        }
    }

    /// The score of all sentences together, which is not the mean of their own.
    pub fn score(&self) -> f64 {
        if self.matches[0] == 0 || self.runs.contains(&0) {
            return 0.0;
        }
        // The first length without a match gets half of one, the next a quarter, and so on.
        let mut credit = 1.0;
        let log_precisions = self.matches.iter().zip(self.runs).map(|(&matches, runs)| {
            credit /= if matches == 0 { 2.0 } else { 1.0 };
            (if matches == 0 { credit } else { matches as f64 } / runs as f64).ln()
        });
        let log_brevity = (1.0 - self.reference_words as f64 / self.runs[0] as f64).min(0.0);
        100.0 * (log_brevity + log_precisions.sum::<f64>() / ORDER as f64).exp()
    }
}

/// The text with spaces around its punctuation, by the rules of WMT's `mteval-v13a`.
fn spaced_out(text: &str) -> String {
    const MARKUP: [(&str, &str); 6] = [
        ("<skipped>", ""),
        ("-\n", ""),
        ("&quot;", "\""),
        ("&amp;", "&"),
        ("&lt;", "<"),
        ("&gt;", ">"),
    ];
    static RULES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"[[:punct:]&&[^'.,-]]", " $0 "),
            // A point or a comma holds only between digits, and a dash anywhere but after one.
            (r"([^0-9])([.,])", "$1 $2 "),
            (r"([.,])([^0-9])", " $1 $2"),
            (r"([0-9])-", "$1 - "),
        ]
        .map(|(pattern, spaced)| (Regex::new(pattern).expect("a constant"), spaced))
    });
    let text = format!(" {} ", text.trim_end());
    let text = MARKUP.iter().fold(text, |text, (markup, plain)| text.replace(markup, plain));
    RULES.iter().fold(text, |text, (pattern, spaced)| pattern.replace_all(&text, *spaced).into())
}

fn words(text: &str) -> Vec<&str> {
    // Python takes ASCII's four separators for white space too.
    let is_space = |found: char| found.is_whitespace() || ('\x1c'..='\x1f').contains(&found);
    text.split(is_space).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::Bleu;

    /// Translations with their references, and what sacrebleu 2.6.0 makes of them.
    const SCORED: [(&[(&str, &str)], f64); 7] = [
        (
            &[
                (
                    "The candle is lit, and the room is warm.",
                    "The candle is lit and the room is warm.",
                ),
                ("We paid 3.50 for 1,000 wicks.", "We paid 3.50 for 1,000 short wicks yesterday."),
            ],
            65.343602,
        ),
        (&[("the the the the the cat", "the cat sat on the mat")], 17.965206),
        (&[("wax melts at dusk slowly", "slowly dusk at melts wax")], 15.973578),
        (
            &[
                (
                    "It's a well-made (10-12 cm) jar: \"good\"!",
                    "It's a well-made ( 10 - 12 cm ) jar : &quot;good&quot; .",
                ),
                ("", "Nothing came back."),
            ],
            70.878333,
        ),
        (
            &[(
                "Größe\u{a0}5, „klein“... a.b 5. ,5 x/y <skipped>R&amp;D",
                "größe 5 , „klein“ . . . a . b 5 . , 5 x / y R & D",
            )],
            94.574161,
        ),
        (&[("Too short.", "Too short.")], 0.0),
        (&[("no word is shared here", "etwas ganz anderes")], 0.0),
    ];

    #[test]
    fn scores_are_those_of_sacrebleu() {
        for (sentences, expected) in SCORED {
            let mut bleu = Bleu::default();
            sentences.iter().for_each(|(translation, reference)| bleu.add(translation, reference));
            assert!((bleu.score() - expected).abs() < 1e-5, "{}: {sentences:?}", bleu.score());
        }
    }
}
