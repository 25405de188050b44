//! Puts rows in order after they are written, so that sorting needs no second copy of them.

use crate::error::Error;
use crate::memory::{Answer, Reservation, Size};

/// The most text that is outside the answer at one time.
const BATCH_BYTES: usize = 16 << 20;

/// Where each row's text is in an answer that holds nothing else.
#[derive(Default)]
pub(super) struct Ranking {
    rows: Vec<Written>,
}

struct Written {
    key: f64,
    /// [`MOVED`] once it is in its place.
    start: usize,
    length: u32,
    instance: u32,
}

const MOVED: usize = usize::MAX;

impl Ranking {
    /// Notes the row that the answer has from `start` to its end.
    pub fn add(
        &mut self,
        key: f64,
        instance: usize,
        start: usize,
        out: &Answer,
    ) -> Result<(), Error> {
        out.memory.grow(&mut self.rows)?;
        let length = u32::try_from(out.len() - start);
        self.rows.push(Written {
            key,
            start,
            length: length.map_err(|_| super::layout::failed("a row is over 4 GiB"))?,
            instance: instance as u32,
        });
        Ok(())
    }

    /// Orders the rows, highest first, and starts each stretch of one instance with its heading.
    pub fn apply(mut self, headings: &[String], out: &mut Answer) -> Result<(), Error> {
        let memory = out.memory;
        memory.take(Size::block(self.rows.len() * size_of::<u32>()))?;
        let mut order: Vec<u32> = (0..self.rows.len() as u32).collect();
        let key = |row: u32| self.rows[row as usize].key;
        order.sort_unstable_by(|&a, &b| key(b).total_cmp(&key(a)).then(a.cmp(&b)));
        self.reorder(&order, out.bytes_mut(), BATCH_BYTES, memory)?;

        let row = |&row: &u32| &self.rows[row as usize];
        let stretches = || order.chunk_by(|a, b| row(a).instance == row(b).instance);
        let heading = |stretch: &[u32]| headings[row(&stretch[0]).instance as usize].as_bytes();
        let gap = stretches().map(|stretch| heading(stretch).len()).sum();
        let (text, mut from, mut to) = (out.open_gap(gap)?, gap, 0);
        for stretch in stretches() {
            let heading = heading(stretch);
            let length: usize = stretch.iter().map(|r| row(r).length as usize).sum();
            text[to..][..heading.len()].copy_from_slice(heading);
            text.copy_within(from..from + length, to + heading.len());
            (from, to) = (from + length, to + heading.len() + length);
        }
        Ok(())
    }

    /// Takes a batch of the next rows out, packs the others at the end, and puts it before them.
    fn reorder(
        &mut self,
        order: &[u32],
        text: &mut [u8],
        batch_bytes: usize,
        memory: &Reservation,
    ) -> Result<(), Error> {
        let longest = self.rows.iter().map(|row| row.length as usize).max();
        let capacity = batch_bytes.min(text.len()).max(longest.unwrap_or(0));
        memory.take(Size::block(capacity))?;
        let (mut batch, mut order) = (Vec::with_capacity(capacity), order.iter().peekable());
        let mut placed = 0;
        while order.peek().is_some() {
            batch.clear();
            while let Some(&next) = order
                .next_if(|&&row| self.rows[row as usize].length as usize <= capacity - batch.len())
            {
                let row = &mut self.rows[next as usize];
                batch.extend_from_slice(&text[row.start..][..row.length as usize]);
                row.start = MOVED;
            }
            let mut end = text.len();
            for row in self.rows.iter_mut().rev().filter(|row| row.start != MOVED) {
                end -= row.length as usize;
                text.copy_within(row.start..row.start + row.length as usize, end);
                row.start = end;
            }
            text[placed..end].copy_from_slice(&batch);
            placed = end;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_reach_their_places_whatever_the_size_of_a_batch() {
        let (words, order) = (["a", "bbbb", "cc", "", "eee"], [4, 0, 3, 1, 2]);
        let memory = Reservation::unlimited();
        for batch_bytes in 0..12 {
            let (mut ranking, mut out) = (Ranking::default(), Answer::new(&memory));
            for word in words {
                let start = out.len();
                out.push(word).unwrap();
                ranking.add(0.0, 0, start, &out).unwrap();
            }
            (ranking.reorder(&order, out.bytes_mut(), batch_bytes, &memory)).unwrap();
            assert_eq!(out.finish().unwrap(), "eeeabbbbcc");
        }
    }
}
