//! The demo's counts against captures that are written here byte by byte.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use perfmon_tests::demo::{node_row, refusal};
use perfmon_tests::product::{perfmon, run};
use serde_json::Value;
use tempfile::NamedTempFile;

const ETHERNET: u16 = 1;
const LINUX_COOKED: u16 = 113;
const LINUX_COOKED_2: u16 = 276;
const RAW_IP: u16 = 101;
const WIRELESS: u16 = 105;
const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;

/// The last node before `error-drop`, or the way out.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    DroppedAtEthernet,
    DroppedAtIp4,
    Forwarded,
}

#[derive(Clone)]
struct Frame {
    bytes: Vec<u8>,
    wire_length: u32,
    fate: Fate,
}

/// An IPv4 packet of 60 bytes, changed by `edit` before its checksum is made.
fn ip4(edit: impl Fn(&mut [u8])) -> Vec<u8> {
    let mut packet = vec![
        0x45, 0, 0, 60, 0x12, 0x34, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 1, 198, 51, 100, 7,
    ];
    packet.resize(60, 1);
    edit(&mut packet);
    let header = &packet[..usize::from(packet[0] & 15) * 4];
    let words = header.chunks(2);
    let sum: u32 = words.map(|w| u32::from(w[0]) << 8 | u32::from(w[1])).sum();
    packet[10..12].copy_from_slice(&(0xffff - (sum % 0xffff) as u16).to_be_bytes());
    packet
}

/// Every kind of frame, each a different number of times so that no two mistakes cancel.
fn mixed_frames() -> Vec<Frame> {
    use Fate::*;
    let frame = |types: &[u8], payload: &[u8], fate| {
        let bytes = [&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2], types, payload].concat();
        Frame {
            wire_length: bytes.len() as u32,
            bytes,
            fate,
        }
    };
    let (plain, tagged) = (&[8, 0], &[0x81, 0, 0, 5, 8, 0]);
    let good = ip4(|_| ());
    let flipped = |mut packet: Vec<u8>, byte: usize| {
        packet[byte] ^= 1;
        packet
    };
    let kinds = [
        frame(plain, &good, Forwarded),
        frame(tagged, &good, Forwarded),
        frame(plain, &ip4(|p| p[8] = 2), Forwarded),
        frame(plain, &ip4(|p| p[0] = 0x46), Forwarded),
        frame(tagged, &ip4(|p| p[0] = 0x4f), Forwarded),
        // Padded to Ethernet's minimum, and not yet padded.
        frame(plain, &ip4(|p| p[3] = 28), Forwarded),
        frame(plain, &ip4(|p| p[3] = 28)[..28], Forwarded),
        // Cut short by the capture's snapshot length.
        Frame {
            wire_length: 1514,
            ..frame(
                plain,
                &ip4(|p| p[2..4].copy_from_slice(&[5, 220])),
                Forwarded,
            )
        },
        frame(plain, &flipped(good.clone(), 11), DroppedAtIp4),
        frame(tagged, &flipped(good.clone(), 19), DroppedAtIp4),
        frame(plain, &flipped(ip4(|p| p[0] = 0x46), 23), DroppedAtIp4),
        frame(plain, &ip4(|p| p[8] = 1), DroppedAtIp4),
        frame(tagged, &ip4(|p| p[8] = 0), DroppedAtIp4),
        frame(plain, &ip4(|p| p[0] = 0x65), DroppedAtIp4),
        frame(plain, &ip4(|p| p[0] = 0x44), DroppedAtIp4),
        frame(plain, &ip4(|p| p[3] = 61), DroppedAtIp4),
        frame(plain, &ip4(|p| p[3] = 19), DroppedAtIp4),
        frame(plain, &good[..19], DroppedAtIp4),
        frame(plain, &[], DroppedAtIp4),
        frame(&[8, 6], &good, DroppedAtEthernet),
        frame(&[0x86, 0xdd], &good, DroppedAtEthernet),
        frame(&[0x81, 0, 0, 5, 0x86, 0xdd], &good, DroppedAtEthernet),
        frame(
            &[0x81, 0, 0, 5, 0x81, 0, 0, 6, 8, 0],
            &good,
            DroppedAtEthernet,
        ),
        frame(&[0x81, 0, 0, 5, 8], &[], DroppedAtEthernet),
        frame(&[8], &[], DroppedAtEthernet),
    ];
    (0..kinds.len())
        .flat_map(|first| kinds[first..].to_vec())
        .collect()
}

#[derive(Clone, Copy)]
enum Order {
    Little,
    Big,
}

impl Order {
    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = match self {
            Self::Little => u32::to_le_bytes,
            Self::Big => u32::to_be_bytes,
        };
        words.iter().copied().flat_map(bytes).collect()
    }

    /// The word that is stored as these two 16-bit fields.
    fn halves(self, first: u16, second: u16) -> u32 {
        match self {
            Self::Little => u32::from(second) << 16 | u32::from(first),
            Self::Big => u32::from(first) << 16 | u32::from(second),
        }
    }

    fn pcap(self, magic: u32, link: u16, frames: &[Frame]) -> Vec<u8> {
        let mut file = self.words(&[magic, self.halves(2, 4), 0, 0, 65535, link.into()]);
        let fraction = if magic == NANOSECONDS {
            999_999_999
        } else {
            999_999
        };
        for frame in frames {
            file.extend(self.words(&[1, fraction, frame.bytes.len() as u32, frame.wire_length]));
            file.extend(&frame.bytes);
        }
        file
    }

    fn block(self, kind: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = body.len() as u32 + 12;
        [self.words(&[kind, length]), body, self.words(&[length])].concat()
    }

    fn interface(self, link: u16) -> Vec<u8> {
        self.block(1, &[self.halves(link, 0), 0], &[])
    }

    fn packet(self, interface: u32, frame: &Frame) -> Vec<u8> {
        let fields = [interface, 0, 1, frame.bytes.len() as u32, frame.wire_length];
        self.block(6, &fields, &frame.bytes)
    }

    /// One section, with enhanced and simple packet blocks and a block of an unknown kind.
    fn pcapng(self, link: u16, frames: &[Frame]) -> Vec<u8> {
        let mut file = self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.halves(1, 0), !0, !0], &[]);
        file.extend(self.interface(link));
        file.extend(self.block(0x8000_0001, &[7], &[]));
        for (number, frame) in frames.iter().enumerate() {
            let is_whole = frame.wire_length as usize == frame.bytes.len();
            file.extend(match number % 3 {
                0 if is_whole => self.block(3, &[frame.wire_length], &frame.bytes),
                _ => self.packet(0, frame),
            });
        }
        file
    }
}

fn saved(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let file = saved(bytes);
    Command::new("gzip")
        .arg("-c")
        .arg(file.path())
        .output()
        .unwrap()
        .stdout
}

/// The frames that this link type can carry, under its header.
fn relinked(link: u16, frames: &[Frame]) -> Vec<Frame> {
    let is_ip4 = |frame: &&Frame| frame.bytes.len() > 14 && frame.bytes[12..15] == [8, 0, 0x45];
    let whole = frames.iter().filter(|frame| frame.bytes.len() >= 14);
    let carried = whole.filter(|frame| link != RAW_IP || is_ip4(frame));
    let relink = |frame: &Frame| {
        let (kind, packet) = frame.bytes[12..].split_at(2);
        let header = match link {
            LINUX_COOKED => [&[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 2, 0, 0], kind].concat(),
            LINUX_COOKED_2 => [
                kind,
                &[0, 0, 0, 0, 0, 3, 0, 1, 0, 6, 2, 0, 0, 0, 0, 2, 0, 0],
            ]
            .concat(),
            _ => Vec::new(),
        };
        Frame {
            bytes: [&header, packet].concat(),
            wire_length: frame.wire_length - 14 + header.len() as u32,
            fate: frame.fate,
        }
    };
    carried.map(relink).collect()
}

fn replay(file: &NamedTempFile) -> Command {
    let mut demo = perfmon();
    demo.args(["demo", "--json", "--pcap"]).arg(file.path());
    demo
}

fn assert_counts(json: &str, frames: &[Frame], loops: usize, workers: usize) -> Value {
    let statistics = serde_json::from_str(json).unwrap();
    let count = |fate| frames.iter().filter(|frame| frame.fate == fate).count();
    let forwarded = count(Fate::Forwarded);
    let expected = [
        ("ethernet-input", frames.len()),
        ("ip4-input", frames.len() - count(Fate::DroppedAtEthernet)),
        ("ip4-lookup", forwarded),
        ("ip4-rewrite", forwarded),
        ("interface-output", forwarded),
        ("error-drop", frames.len() - forwarded),
    ];
    for worker in 0..workers {
        for (node, packets) in expected {
            let row = node_row(&statistics, &format!("w{worker}"), node);
            let row = row.unwrap_or_else(|| panic!("w{worker} has no {node}: {json}"));
            assert_eq!(row["packets"], packets * loops, "w{worker} {node}");
        }
    }
    assert_eq!(statistics["rows"].as_array().unwrap().len(), 6 * workers);
    statistics
}

#[test]
fn every_file_form_gives_the_counts_of_its_frames() {
    use Order::*;
    let frames = mixed_frames();
    let (front, back) = frames.split_at(100);
    for bytes in [
        Little.pcap(MICROSECONDS, ETHERNET, &frames),
        Little.pcap(NANOSECONDS, ETHERNET, &frames),
        Big.pcap(MICROSECONDS, ETHERNET, &frames),
        Big.pcap(NANOSECONDS, ETHERNET, &frames),
        Little.pcapng(ETHERNET, &frames),
        Big.pcapng(ETHERNET, &frames),
        // Two sections, and an interface that captured nothing.
        [
            Big.pcapng(ETHERNET, front),
            Big.interface(WIRELESS),
            Little.pcapng(ETHERNET, back),
        ]
        .concat(),
    ] {
        let json = run(replay(&saved(&bytes)).args(["--loops", "70", "--workers", "2"]));
        assert_counts(&json, &frames, 70, 2);
    }
}

#[test]
fn other_link_types_gzip_and_any_option_give_the_same_counts() {
    let (order, frames) = (Order::Little, mixed_frames());
    let mut mixed = order.block(
        0x0a0d_0d0a,
        &[0x1a2b_3c4d, 1, !0, !0, 0x0002_0004],
        &[0xff, 0xfe],
    );
    let mut all = Vec::new();
    for (interface, link) in (0..).zip([LINUX_COOKED, LINUX_COOKED_2, RAW_IP]) {
        let frames = relinked(link, &frames);
        let pcap = order.pcap(MICROSECONDS, link, &frames);
        for bytes in [gzipped(&pcap), pcap, Order::Big.pcapng(link, &frames)] {
            assert_counts(&run(&mut replay(&saved(&bytes))), &frames, 1, 1);
        }
        // A name that is no UTF-8, and then a resolution of the wrong length.
        mixed.extend(order.block(
            1,
            &[link.into(), 0, 0x0001_0002, 0xff, 0x0004_0009, !0],
            &[],
        ));
        for frame in &frames {
            let mut data = frame.bytes.clone();
            data.resize(data.len().next_multiple_of(4), 0);
            data.extend([1, 0, 4, 0, b'c', b'a', b'f', 0xe9]);
            let fields = [
                interface,
                !0,
                !0,
                frame.bytes.len() as u32,
                frame.wire_length,
            ];
            mixed.extend(order.block(6, &fields, &data));
        }
        all.extend(frames);
    }
    assert_counts(&run(&mut replay(&saved(&mixed))), &all, 1, 1);
}

#[test]
fn counts_are_exact_at_any_batch_and_with_more_workers_than_cpus() {
    let frames = mixed_frames();
    let file = saved(&Order::Little.pcap(MICROSECONDS, ETHERNET, &frames));
    let workers = (std::thread::available_parallelism().unwrap().get() + 3).min(256);
    for batch in [1, 7, 256] {
        let options = format!("--loops 3 --workers {workers} --batch {batch} --load 50");
        let json = run(replay(&file).args(options.split(' ')));
        let statistics = assert_counts(&json, &frames, 3, workers);
        let input = node_row(&statistics, "w0", "ethernet-input").unwrap();
        assert_eq!(input["calls"], (3 * frames.len()).div_ceil(batch));
    }
}

#[test]
fn a_capture_is_replayed_once_by_default_and_may_be_a_pipe() {
    let frames = mixed_frames();
    let mut demo = (perfmon().args(["demo", "--json", "--pcap", "/dev/stdin"]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let bytes = Order::Little.pcapng(ETHERNET, &frames);
    demo.stdin.take().unwrap().write_all(&bytes).unwrap();
    let json = String::from_utf8(demo.wait_with_output().unwrap().stdout).unwrap();
    assert_counts(&json, &frames, 1, 1);
}

#[test]
fn a_bad_capture_is_refused_with_its_cause() {
    let order = Order::Little;
    let frames = &mixed_frames()[..5];
    let pcap = order.pcap(MICROSECONDS, ETHERNET, frames);
    let pcapng = order.pcapng(ETHERNET, frames);
    let then = |blocks: &[Vec<u8>]| [pcapng.clone(), blocks.concat()].concat();
    let cases = [
        (vec![], "empty"),
        (pcap[..24].to_vec(), "empty"),
        (order.pcapng(ETHERNET, &[]), "empty"),
        (b"time,source\n".to_vec(), "not a pcap or pcapng"),
        (pcap[..10].to_vec(), "truncated before"),
        (pcap[..30].to_vec(), "truncated before"),
        (pcap[..pcap.len() - 1].to_vec(), "truncated after frame 4"),
        (pcapng[..10].to_vec(), "truncated before"),
        (
            pcapng[..pcapng.len() - 1].to_vec(),
            "truncated after frame 4",
        ),
        (then(&[order.words(&[6, 13, 0, 0])]), "damaged"),
        (then(&[order.packet(9, &frames[0])]), "damaged"),
        (
            then(&[order.block(6, &[0, 0, 1, 99, 99], &[0; 60])]),
            "damaged",
        ),
        (gzipped(&pcap)[..60].to_vec(), "truncated"),
        (gzipped(b"time,source"), "not a pcap or pcapng"),
        (
            order.pcap(MICROSECONDS, WIRELESS, frames),
            "link type is IEEE802_11 (105)",
        ),
        (
            then(&[order.interface(WIRELESS), order.packet(1, &frames[0])]),
            "frame 6 is from interface 1: its link type is IEEE802_11",
        ),
    ];
    for (bytes, cause) in cases {
        let file = saved(&bytes);
        let message = refusal(&mut replay(&file));
        assert!(message.contains(cause), "{cause}: {message}");
        assert!(message.contains(file.path().to_str().unwrap()), "{message}");
    }
}

#[test]
fn a_capture_past_a_limit_is_refused() {
    let file = saved(&Order::Little.pcap(MICROSECONDS, ETHERNET, &[]));
    let sparse = File::options().write(true).open(&file).unwrap();
    // Sixteen zero bytes are the record of an empty frame.
    for (length, limit) in [(24 + 16 * 4_000_001, "4000000 frames"), (2 << 30, "1 GiB")] {
        sparse.set_len(length).unwrap();
        let message = refusal(&mut replay(&file));
        assert!(message.contains(limit), "{message}");
    }
}
