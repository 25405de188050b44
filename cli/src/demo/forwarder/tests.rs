//! The forwarder against plain, slow versions of the same rules.

use super::routes::{self, Route};
use super::*;

/// The packets of each node, and the empty polls.
#[derive(Default)]
struct Tally {
    node: usize,
    packets: [u32; 6],
    empty_polls: u32,
}

impl Hook for Tally {
    fn begin(&mut self, node: Node) {
        self.node = node as usize;
    }

    fn end(&mut self, packets: u32) {
        self.packets[self.node] += packets;
        self.empty_polls += u32::from(packets == 0);
    }
}

fn naive_next_hop(routes: &[Route], address: u32) -> u16 {
    let covers = |route: &&Route| u64::from(address ^ route.prefix) >> (32 - route.length) == 0;
    let longest = routes
        .iter()
        .filter(covers)
        .max_by_key(|route| route.length);
    longest.expect("there is a default route").next_hop
}

/// Writes the checksum of `header` as RFC 1071 spells it out.
fn seal(header: &mut [u8]) {
    header[10..12].fill(0);
    let mut sum = 0;
    for pair in header.chunks(2) {
        sum += u32::from(pair[0]) * 256 + u32::from(pair[1]);
        if sum > 0xffff {
            sum -= 0xffff;
        }
    }
    header[10..12].copy_from_slice(&(!sum as u16).to_be_bytes());
}

#[test]
fn the_table_agrees_with_a_linear_search() {
    let list = routes::generated();
    let table = Routes::new(list.clone());
    let mut random = fastrand::Rng::with_seed(3);
    for length in [0].into_iter().chain(14..=32) {
        for route in list.iter().filter(|route| route.length == length).take(3) {
            let last = route.prefix | (u64::from(u32::MAX) >> length) as u32;
            let outside = [route.prefix.wrapping_sub(1), last.wrapping_add(1)];
            for address in [route.prefix, last, outside[0], outside[1], random.u32(..)] {
                let expected = naive_next_hop(&list, address);
                assert_eq!(table.next_hop(address), expected, "{address:#x}");
            }
        }
    }
}

#[test]
fn packets_leave_rewritten_for_the_longest_prefix() {
    let route = |prefix, length, next_hop| Route {
        prefix,
        length,
        next_hop,
    };
    let list = vec![
        route(0x0a01_0280, 25, 4),
        route(0, 0, 9),
        route(0x0a01_02c1, 32, 5),
        route(0x0a00_0000, 8, 1),
        route(0x0a01_0200, 24, 3),
        route(0x0a01_0000, 16, 2),
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..20 * MAX_BATCH {
        let address = 0x0a01_02c1 ^ (random.u32(..) >> random.u32(..32));
        let words = random.u8(5..=15);
        let mut header: Vec<_> = (0..words * 4).map(|_| random.u8(..)).collect();
        header[0] = 0x40 | words;
        header[2..4].copy_from_slice(&[0, words * 4]);
        header[8] = random.u8(2..);
        header[16..20].copy_from_slice(&address.to_be_bytes());
        seal(&mut header);
        let tag: &[u8] = if random.bool() { &[0x81, 0, 0, 7] } else { &[] };
        let bytes = [&[0xee; 12], tag, &[8, 0], &header].concat();
        frames.push(Frame::new(&bytes, bytes.len() as u32));

        let hop = naive_next_hop(&list, address) as u8;
        header[8] -= 1;
        seal(&mut header);
        let ethernet = [2, 0, 0, 1, 0, hop, 2, 0, 0, 0, 0, hop % 4, 8, 0];
        expected.push([&ethernet[..], &header].concat());
    }
    let routes = Routes::new(list);
    let dataplane = Dataplane { frames, routes };
    let mut forwarder = Forwarder::new(&dataplane);
    // The second loop shows that the first left the originals alone.
    for batch in expected.chunks(MAX_BATCH).chain(expected.chunks(MAX_BATCH)) {
        forwarder.poll(&mut Tally::default(), MAX_BATCH);
        for (buffer, expected) in forwarder.batch.buffers.iter().zip(batch) {
            let sent = &buffer.frame.head[buffer.start.into()..buffer.frame.captured as usize];
            assert_eq!(sent, expected);
        }
    }
    let counters = forwarder.counters();
    assert_eq!(counters.forwarded(), 2 * expected.len() as u64);
    assert_eq!(
        counters.forwarded_bytes(),
        2 * expected.concat().len() as u64
    );
}

#[test]
fn an_updated_checksum_is_never_negative_zero() {
    // The example of RFC 1624, section 4.
    assert_eq!(frame::updated_checksum(0xdd2f, 0x5555, 0x3285), 0);
}

#[test]
fn every_mangled_frame_is_forwarded_or_dropped() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut frames = traffic::generated();
    for frame in &mut frames {
        frame.head[random.usize(12..40)] = random.u8(..);
        *frame = Frame::new(&frame.head[..random.usize(..=80)], random.u32(..100));
    }
    let dataplane = Dataplane::new(frames).unwrap();
    let mut forwarder = Forwarder::new(&dataplane);
    for _ in 0..dataplane.frames() / MAX_BATCH {
        forwarder.poll(&mut Tally::default(), MAX_BATCH);
    }
    let counters = forwarder.counters();
    let dropped: u64 = counters.dropped().map(|(_, packets)| packets).sum();
    assert_eq!(counters.forwarded() + dropped, dataplane.frames() as u64);
}

#[test]
fn generated_traffic_has_its_stated_mix() {
    let dataplane = Dataplane::new(traffic::generated()).unwrap();
    let mut forwarder = Forwarder::new(&dataplane);
    let mut tally = Tally::default();
    for arrived in [100, 0, 28] {
        forwarder.poll(&mut tally, arrived);
    }
    assert_eq!(tally.packets, [128, 127, 125, 125, 125, 3]);
    assert_eq!(tally.empty_polls, 1);
    assert_eq!(
        forwarder.counters().dropped().collect::<Vec<_>>(),
        [("not IPv4", 1), ("bad checksum", 1), ("TTL expired", 1)]
    );
}

#[test]
fn plants_are_read_as_typed() {
    let in_node = |node, fault| Ok(Plant::InNode(node, fault));
    assert_eq!(
        "cache-misses".parse(),
        in_node(Node::Ip4Lookup, Fault::CacheMisses)
    );
    assert_eq!(
        "Page-Faults: error-drop".parse(),
        in_node(Node::ErrorDrop, Fault::PageFaults)
    );
    assert_eq!(
        "slow:ip4-input:12.5%".parse(),
        in_node(Node::Ip4Input, Fault::Slow(12.5))
    );
    for bad in [
        "",
        "slow:ip4-input",
        "slow:ip4-input:nan",
        "slow:ip4-input:-1",
        "uneven:ip4-input",
        "cache-misses:ip6-input",
    ] {
        assert!(bad.parse::<Plant>().is_err(), "{bad}");
    }
}
