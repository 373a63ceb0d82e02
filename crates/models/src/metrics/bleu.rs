//! Corpus BLEU, as `sacrebleu` computes it.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// The length of the longest n-gram.
const ORDER: usize = 4;

/// How close translations are to one reference each, from 0 to 100.
///
/// The settings are `sacrebleu`'s `case:mixed|eff:no|smooth:exp`. Pass plain text, not tokens. The
/// tokenizer depends on the references: `zh` if they are mostly Chinese, `char` if they are mostly
/// in another script without spaces, such as Japanese or Thai, and otherwise `13a`.
///
/// ```
/// # use tealight_models::Bleu;
/// let mut bleu = Bleu::default();
/// bleu.add("The candle is lit.", "The candle is lit .");
/// assert_eq!(bleu.score(), 100.0);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bleu {
    by_words: Counts,
    as_chinese: Counts,
    by_characters: Counts,
    /// The references' Chinese characters, their characters of other scripts without spaces, and
    /// their words that have neither.
    han: usize,
    other_unspaced: usize,
    spaced_words: usize,
}

impl Bleu {
    /// Counts one sentence.
    pub fn add(&mut self, translation: &str, reference: &str) {
        static HAN: LazyLock<Regex> = LazyLock::new(|| compile(r"\p{Han}"));
        static OTHER: LazyLock<Regex> = LazyLock::new(|| {
            compile(r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
        });
        let texts = [translation, reference];
        self.by_words.add(texts.map(tokenize_13a));
        self.as_chinese.add(texts.map(tokenize_zh));
        self.by_characters.add(texts.map(|text| text.chars().flat_map(|own| [own, ' ']).collect()));
        for word in words(reference) {
            let [han, other] = [&HAN, &OTHER].map(|script| script.find_iter(word).count());
            self.han += han;
            self.other_unspaced += other;
            self.spaced_words += usize::from(han + other == 0);
        }
    }

    /// The score of all sentences together, which is not the mean of their own.
    pub fn score(&self) -> f64 {
        let unspaced = self.han + self.other_unspaced;
        if unspaced <= self.spaced_words {
            self.by_words.score()
        } else if self.other_unspaced <= unspaced / 10 {
            // Chinese may quote a few kana. About half of Japanese is written in them.
            self.as_chinese.score()
        } else {
            self.by_characters.score()
        }
    }
}

/// What BLEU is computed from, under one tokenizer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Counts {
    /// The number of n-grams in the translations, for n from 1 to 4.
    ngrams: [usize; ORDER],
    /// How many of those n-grams are in the references.
    matches: [usize; ORDER],
    reference_words: usize,
}

impl Counts {
    /// Takes a translation and its reference, with spaces between their tokens.
    fn add(&mut self, texts: [String; 2]) {
        let [translation, reference] = texts.each_ref().map(|text| words(text));
        self.reference_words += reference.len();
        for (length, (ngrams, matches)) in (1..).zip(self.ngrams.iter_mut().zip(&mut self.matches))
        {
            let mut unmatched = HashMap::<_, usize>::new();
            reference.windows(length).for_each(|ngram| *unmatched.entry(ngram).or_default() += 1);
            for ngram in translation.windows(length) {
                *ngrams += 1;
                if let Some(count @ 1..) = unmatched.get_mut(ngram) {
                    *count -= 1;
                    *matches += 1;
                }
            }
        }
    }

    fn score(&self) -> f64 {
        if self.matches[0] == 0 || self.ngrams.contains(&0) {
            return 0.0;
        }
        // Exponential smoothing: the first order with no match counts 1/2, the next 1/4, and so on.
        let mut credit = 1.0;
        let log_precisions = self.matches.iter().zip(self.ngrams).map(|(&matches, ngrams)| {
            credit /= if matches == 0 { 2.0 } else { 1.0 };
            (if matches == 0 { credit } else { matches as f64 } / ngrams as f64).ln()
        });
        let log_brevity = (1.0 - self.reference_words as f64 / self.ngrams[0] as f64).min(0.0);
        100.0 * (log_brevity + log_precisions.sum::<f64>() / ORDER as f64).exp()
    }
}

/// The text with spaces around its punctuation, by the rules of WMT's `mteval-v13a`.
fn tokenize_13a(text: &str) -> String {
    const MARKUP: [(&str, &str); 6] = [
        ("<skipped>", ""),
        ("-\n", ""),
        ("&quot;", "\""),
        ("&amp;", "&"),
        ("&lt;", "<"),
        ("&gt;", ">"),
    ];
    let text = format!(" {} ", text.trim_end());
    split_punctuation(MARKUP.iter().fold(text, |text, (markup, plain)| text.replace(markup, plain)))
}

/// The text with spaces around its punctuation and each Chinese character. Markup is not decoded.
fn tokenize_zh(text: &str) -> String {
    // `sacrebleu`'s ranges, which include general punctuation and nothing past U+FFFF.
    static CHINESE: LazyLock<Regex> = LazyLock::new(|| {
        compile(concat!(
            r"[\u2001-\u2A6D\u2E80-\u2FDF\u2FF0-\u303F\u3100-\u312F\u31A0-\u31EF\u3200-\u4DB5",
            r"\u4E00-\u9FBB\uF900-\uFA2D\uFA30-\uFA6A\uFA70-\uFAD9\uFE10-\uFE1F\uFE30-\uFE4F",
            r"\uFF00-\uFFEF]",
        ))
    });
    split_punctuation(CHINESE.replace_all(text.trim(), " $0 ").into())
}

fn split_punctuation(text: String) -> String {
    static RULES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"[[:punct:]&&[^'.,-]]", " $0 "),
            // Split at a point or comma unless it is between digits, and at a dash after a digit.
            (r"([^0-9])([.,])", "$1 $2 "),
            (r"([.,])([^0-9])", " $1 $2"),
            (r"([0-9])-", "$1 - "),
        ]
        .map(|(pattern, spaced)| (compile(pattern), spaced))
    });
    RULES.iter().fold(text, |text, (pattern, spaced)| pattern.replace_all(&text, *spaced).into())
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a constant")
}

fn words(text: &str) -> Vec<&str> {
    // Python takes ASCII's four separators for white space too.
    let is_space = |found: char| found.is_whitespace() || ('\x1c'..='\x1f').contains(&found);
    text.split(is_space).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::Bleu;

    /// Translations with their references, and what sacrebleu 2.6.0 makes of them: the first with
    /// `zh`, the next two with `char`, and the rest with `13a`.
    const SCORED: [(&[(&str, &str)], f64); 11] = [
        (
            &[
                ("他说：“GPU 有 3.5 GB，够用”…", "他说：“这个GPU有3.5GB，不够用”。"),
                ("水壶在炉子上&amp;の.", "水壶不在炉子上 & の 1."),
            ],
            35.493981,
        ),
        (&[("今日は雨が降っています。", "今日は雪が降っていますね。")], 59.74178),
        (&[("วันนี้ฝนตก หนักมาก", "วันนี้ฝนไม่ตกหนัก")], 70.858764),
        (
            &[(
                "The sign 北京 means the northern capital.",
                "The sign 北京 means a northern capital.",
            )],
            50.0,
        ),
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
