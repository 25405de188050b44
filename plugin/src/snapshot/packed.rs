//! A worker's nodes in a tenth of the bytes and the time that JSON takes.
//!
//! It is postcard's encoding, in Base64. Recordings store it, and `docs/recording-format.md` gives the
//! layout. A new field needs a new version of their format.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postcard::ser_flavors::Flavor;
use postcard::take_from_bytes;
use serde::{Deserialize, Serialize};

use super::{Drops, Histogram, Instance, Node, Part, Tally};
use crate::error::{Code, Error};

/// The hook's own counts are means, so they are kept in fractions of a count.
const OWN_SCALE: f64 = 256.0;

/// What stands before a node's tallies and buckets.
#[derive(Serialize, Deserialize)]
struct NodeHead<'a> {
    name: &'a str,
    /// Calls, packets, empty polls, and the packets and polls that went uncounted.
    dispatches: [u64; 5],
    drops: [u64; 3],
    /// A call's and an empty poll's.
    longest: [u64; 2],
    tallies: usize,
    buckets: usize,
}

/// What stands before a tally's counts.
#[derive(Serialize, Deserialize)]
struct TallyHead {
    group: usize,
    part: Part,
    samples: u64,
    packets: u64,
    weights: [i64; 2],
    counts: usize,
}

impl Instance {
    /// Moves its nodes to `packed_nodes`, unless they have only wide buckets.
    #[doc(hidden)]
    pub fn pack(&mut self) {
        let fits = |node: &Node| node.times.is_empty() || !node.times.is_wide;
        if self.nodes.is_empty() || self.packed_nodes.is_some() || !self.nodes.iter().all(fits) {
            return;
        }
        let mut bytes = Vec::new();
        if (self.nodes.iter()).all(|node| write_node(node, &mut bytes).is_ok()) {
            self.packed_nodes = Some(BASE64_STANDARD.encode(bytes));
            self.packed_count = std::mem::take(&mut self.nodes).len();
        }
    }

    /// Its nodes, with those that [`Self::pack`] has taken.
    #[doc(hidden)]
    pub fn node_count(&self) -> usize {
        self.nodes.len() + self.packed_count
    }

    /// The reverse of [`Self::pack`].
    #[doc(hidden)]
    pub fn unpack(&mut self) -> Result<(), Error> {
        let damaged = |why: String| Error::new(Code::Invalid, format!("bad packed nodes: {why}"));
        let text = self.packed_nodes.take().unwrap_or_default();
        let bytes = (BASE64_STANDARD.decode(text)).map_err(|error| damaged(error.to_string()))?;
        let mut rest = &bytes[..];
        self.packed_count = 0;
        while !rest.is_empty() {
            let node = read_node(&mut rest).map_err(|error| damaged(error.to_string()))?;
            self.nodes.push(node);
        }
        Ok(())
    }
}

/// Appends byte by byte: most numbers are a byte or two, and a call of `memcpy` for each is slow.
struct Bytes<'a>(&'a mut Vec<u8>);

impl Flavor for Bytes<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline]
fn put(value: &impl Serialize, out: &mut Vec<u8>) -> postcard::Result<()> {
    postcard::serialize_with_flavor(value, Bytes(out))
}

fn write_node(node: &Node, out: &mut Vec<u8>) -> postcard::Result<()> {
    let head = NodeHead {
        name: &node.name,
        dispatches: [
            node.calls,
            node.packets,
            node.empty_polls,
            node.uncounted_packets,
            node.uncounted_polls,
        ],
        drops: [node.drops.moved, node.drops.off_pmu, node.drops.unreadable],
        longest: [node.times.longest, node.longest_empty_poll],
        tallies: node.tallies.len(),
        buckets: node.times.buckets.len(),
    };
    put(&head, out)?;
    for tally in &node.tallies {
        let head = TallyHead {
            group: tally.group,
            part: tally.part,
            samples: tally.samples,
            packets: tally.packets,
            weights: [tally.weight as i64, tally.weighted_packets as i64],
            counts: tally.counts.len().min(tally.own.len()),
        };
        put(&head, out)?;
        for (&count, &own) in tally.counts.iter().zip(&tally.own) {
            put(&(count as i64, (own * OWN_SCALE) as i64), out)?;
        }
    }
    let mut previous = 0;
    for &(bucket, calls) in &node.times.buckets {
        put(&(bucket.wrapping_sub(previous), calls), out)?;
        previous = bucket;
    }
    Ok(())
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> postcard::Result<T> {
    let value;
    (value, *bytes) = take_from_bytes(bytes)?;
    Ok(value)
}

/// A damaged length must not reserve more than the bytes could fill.
fn list<T>(length: usize, bytes: &[u8]) -> postcard::Result<Vec<T>> {
    let fits = length <= bytes.len() / 2;
    (fits.then(|| Vec::with_capacity(length))).ok_or(postcard::Error::DeserializeUnexpectedEnd)
}

fn read_node(bytes: &mut &[u8]) -> postcard::Result<Node> {
    let head: NodeHead = take(bytes)?;
    let mut tallies = list(head.tallies, bytes)?;
    for _ in 0..head.tallies {
        tallies.push(read_tally(bytes)?);
    }
    let (mut buckets, mut bucket) = (list(head.buckets, bytes)?, 0u16);
    for _ in 0..head.buckets {
        let (step, calls) = take(bytes)?;
        bucket = bucket.wrapping_add(step);
        buckets.push((bucket, calls));
    }
    let [
        calls,
        packets,
        empty_polls,
        uncounted_packets,
        uncounted_polls,
    ] = head.dispatches;
    let [moved, off_pmu, unreadable] = head.drops;
    Ok(Node {
        name: head.name.into(),
        calls,
        packets,
        empty_polls,
        uncounted_packets,
        uncounted_polls,
        drops: Drops {
            moved,
            off_pmu,
            unreadable,
        },
        tallies,
        times: Histogram::new(buckets, head.longest[0]),
        longest_empty_poll: head.longest[1],
        is_in_doubt: false,
        merged: None,
    })
}

fn read_tally(bytes: &mut &[u8]) -> postcard::Result<Tally> {
    let head: TallyHead = take(bytes)?;
    let (mut counts, mut own) = (list(head.counts, bytes)?, list(head.counts, bytes)?);
    for _ in 0..head.counts {
        let (count, scaled): (i64, i64) = take(bytes)?;
        counts.push(count as f64);
        own.push(scaled as f64 / OWN_SCALE);
    }
    Ok(Tally {
        group: head.group,
        part: head.part,
        samples: head.samples,
        packets: head.packets,
        weight: head.weights[0] as f64,
        weighted_packets: head.weights[1] as f64,
        counts,
        own,
    })
}
