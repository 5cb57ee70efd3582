//! Generated documents, and the plain BM25 that checks searches of them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use crate::generate::{random, split_mix};

pub const VOCABULARY: u32 = 500_000;
/// With its space, a word takes about 5.7 bytes, so a document has a kilobyte on average.
const LENGTHS: std::ops::Range<usize> = 80..280;
const DOCUMENTS_STREAM: u64 = 1 << 59;
const QUERIES_STREAM: u64 = 1 << 58;

/// A word is its rank in frequency, from 1.
pub struct Corpus {
    documents: Vec<Vec<u32>>,
    seed: u64,
}

/// A word of a rank in this range, by Zipf's law, from a number between 0 and 1.
pub fn zipf(ranks: std::ops::Range<u32>, uniform: f64) -> u32 {
    (f64::from(ranks.start) * (f64::from(ranks.end) / f64::from(ranks.start)).powf(uniform)) as u32
}

/// Common words are short.
pub fn spelt(words: &[u32]) -> String {
    let mut text = String::with_capacity(6 * words.len());
    for &word in words {
        let digits = std::iter::successors(Some(word), |rest| Some(rest / 26).filter(|&rest| rest > 0));
        text.extend(digits.map(|rest| char::from(b'a' + (rest % 26) as u8)));
        text.push_str("en ");
    }
    text
}

/// It is random but for its end, which is the row's number.
pub fn uuid(row: usize) -> String {
    let bits = split_mix(0, row as u64);
    format!("{:08x}-{:04x}-4{:03x}-8000-{row:012x}", bits >> 32, bits >> 16 & 0xffff, bits & 0xfff)
}

pub fn row_of(uuid: &str) -> Result<usize> {
    let end = uuid.rsplit_once('-').and_then(|(_, end)| usize::from_str_radix(end, 16).ok());
    end.with_context(|| format!("the id {uuid:?} was never written"))
}

impl Corpus {
    pub fn new(rows: usize, seed: u64) -> Self {
        let document = |row: usize| {
            let mut random = random(seed, DOCUMENTS_STREAM + row as u64);
            (0..random.random_range(LENGTHS)).map(|_| zipf(1..VOCABULARY, random.random())).collect()
        };
        Self { documents: (0..rows).into_par_iter().map(document).collect(), seed }
    }

    pub fn rows(&self) -> usize {
        self.documents.len()
    }

    pub fn words(&self, row: usize) -> &[u32] {
        &self.documents[row]
    }

    /// Two to six distinct words of one document, so that most queries have very common words too.
    pub fn query(&self, number: usize) -> Vec<u32> {
        let random = &mut random(self.seed, QUERIES_STREAM + number as u64);
        let document = &self.documents[random.random_range(0..self.rows())];
        let mut words: Vec<u32> = document.sample(random, 2 + number % 5).copied().collect();
        words.sort_unstable();
        words.dedup();
        words
    }

    /// The best `k` rows with their scores, and of equal ones those with the lowest ids.
    pub fn best(&self, query: &[u32], k: usize) -> Vec<(usize, f32)> {
        let counts = |document: &Vec<u32>| -> Vec<f64> {
            query.iter().map(|word| document.iter().filter(|&other| other == word).count() as f64).collect()
        };
        let counts: Vec<_> = self.documents.par_iter().map(counts).collect();
        let (rows, length) = (self.rows() as f64, self.documents.iter().map(Vec::len).sum::<usize>() as f64);
        let idf = |at: usize| {
            let having = counts.par_iter().filter(|counts| counts[at] > 0.0).count() as f64;
            (1.0 + (rows - having + 0.5) / (having + 0.5)).ln()
        };
        let idfs: Vec<_> = (0..query.len()).map(idf).collect();
        let score = |(row, counts): (usize, Vec<f64>)| {
            let norm = 1.2 * (0.25 + 0.75 * self.documents[row].len() as f64 * rows / length);
            let shares = counts.iter().zip(&idfs).map(|(count, idf)| idf * count * 2.2 / (count + norm));
            Some((row, shares.sum::<f64>() as f32)).filter(|&(_, score)| score > 0.0)
        };
        let mut scores: Vec<_> = counts.into_par_iter().enumerate().filter_map(score).collect();
        if scores.len() > k {
            let least = scores.select_nth_unstable_by(k, |a, b| b.1.total_cmp(&a.1)).1.1;
            scores.retain(|&(_, score)| score >= least);
        }
        scores.sort_by_cached_key(|&(row, score)| (!score.to_bits(), uuid(row)));
        scores.truncate(k);
        scores
    }

    /// Writes `documents.txt` and `queries.txt`, with one on each line.
    pub fn export(&self, folder: &Path, queries: usize) -> Result<()> {
        let queries: Vec<_> = (0..queries).map(|number| self.query(number)).collect();
        for (name, texts) in [("documents.txt", &self.documents), ("queries.txt", &queries)] {
            let mut file = BufWriter::new(File::create(folder.join(name))?);
            for texts in texts.chunks(1 << 16) {
                let lines: Vec<_> = texts.par_iter().map(|words| spelt(words)).collect();
                lines.iter().try_for_each(|line| writeln!(file, "{line}"))?;
            }
            file.flush()?;
        }
        Ok(())
    }
}
