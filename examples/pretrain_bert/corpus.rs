//! Model-written sentences about animals, in which the rest of a sentence tells a hidden word.

use gradwright::prelude::*;

/// An animal, its food and its place.
const FACTS: [[&str; 3]; 8] = [
    ["cow", "grass", "field"],
    ["bee", "nectar", "garden"],
    ["owl", "mice", "barn"],
    ["seal", "fish", "bay"],
    ["goat", "leaves", "hills"],
    ["frog", "flies", "pond"],
    ["bear", "berries", "woods"],
    ["hen", "grain", "yard"],
];
/// A digit stands for that word of a fact.
const PATTERNS: [&str; 4] =
    ["the 0 eats 1", "the 0 eats 1 in the 2", "in the 2 lives the 0", "the 2 has 1 for the 0"];
const OTHER_WORDS: [&str; 10] =
    ["[PAD]", "[MASK]", "[CLS]", "[SEP]", "the", "eats", "in", "lives", "has", "for"];
const PAD: i64 = 0;
const MASK: i64 = 1;
/// The first word that may be hidden.
const FIRST_PLAIN: i64 = 4;
/// The label of a position that the loss leaves out.
const IGNORED: i64 = -100;

pub const WORDS: usize = OTHER_WORDS.len() + 3 * FACTS.len();
pub const LENGTH: usize = 9;

/// Sentences with some words hidden. Each tensor is `[sentences, LENGTH]`, and on the host.
pub struct Batch {
    pub tokens: Tensor,
    /// False on padding.
    pub mask: Tensor,
    pub labels: Tensor,
}

fn id(word: &str) -> i64 {
    let mut words = OTHER_WORDS.iter().chain(FACTS.as_flattened());
    words.position(|known| *known == word).expect("every word is listed") as i64
}

fn sentence(number: usize) -> Vec<i64> {
    let (fact, pattern) = (FACTS[number % FACTS.len()], PATTERNS[number / FACTS.len()]);
    let words = pattern.split(' ').map(|word| word.parse().map_or(word, |at: usize| fact[at]));
    let mut tokens: Vec<i64> =
        ["[CLS]"].into_iter().chain(words).chain(["[SEP]"]).map(id).collect();
    tokens.resize(LENGTH, PAD);
    tokens
}

impl Batch {
    /// The same for one `seed`, on any rank. As in BERT, 15 % of the words are to be guessed. Of
    /// those, 80 % are masked, 10 % are replaced and 10 % are left.
    pub fn draw(sentences: usize, seed: u64) -> Self {
        with_device(Device::Cpu, || {
            gradwright::seed(seed);
            let shape = [sentences, LENGTH];
            let numbers =
                Tensor::randint(FACTS.len() * PATTERNS.len(), [sentences]).to_vec::<i64>();
            let words = numbers.into_iter().flat_map(|number| sentence(number as usize));
            let words = Tensor::from_vec(words.collect(), shape);

            let is_asked = Tensor::rand(shape).lt(0.15).logical_and(&words.ge(FIRST_PLAIN));
            let others = Tensor::randint(WORDS - FIRST_PLAIN as usize, shape) + FIRST_PLAIN;
            let luck = Tensor::rand(shape);
            let shown = luck.lt(0.9).choose(&others, &words).masked_fill(&luck.lt(0.8), MASK);
            Self {
                tokens: is_asked.choose(&shown, &words),
                mask: words.ne(PAD),
                labels: words.masked_fill(&is_asked.logical_not(), IGNORED),
            }
        })
    }

    pub fn rows(&self, rows: std::ops::Range<usize>) -> Self {
        let [tokens, mask, labels] =
            [&self.tokens, &self.mask, &self.labels].map(|x| x.narrow(0, rows.start, rows.len()));
        Self { tokens, mask, labels }
    }

    /// How many words are to be guessed.
    pub fn asked(&self) -> usize {
        self.labels.to_vec::<i64>().into_iter().filter(|&label| label != IGNORED).count()
    }
}
