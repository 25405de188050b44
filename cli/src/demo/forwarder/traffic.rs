//! The traffic that the demo makes when it has no capture.

use super::frame::{self, Frame, TYPE_IP4, TYPE_VLAN};

/// So few fit a core's own caches, with their routes. More would make the demo's speed depend on
/// whoever shares the last cache, and two runs could not be compared.
const FRAMES: usize = 1024;
/// How often they are sent in one loop.
pub const REPEATS: u64 = 64;
const FRAME_LENGTH: usize = 60;
const TYPE_ARP: u16 = 0x0806;

/// Small UDP packets, the same in every run. As in real traffic, most go to a few addresses, here
/// two in three; the rest go anywhere. One frame in 8 has a VLAN tag.
/// Of every 128, one is ARP, one has a bad checksum and one is at the end of its TTL.
pub fn generated() -> Vec<Frame> {
    let mut random = fastrand::Rng::with_seed(2);
    let popular: [u32; 64] = std::array::from_fn(|_| random.u32(..));
    let frames = (0..FRAMES).map(|number| {
        let mut bytes = vec![2, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0, 0];
        if number % 8 == 7 {
            bytes.extend([TYPE_VLAN, 100].map(u16::to_be_bytes).as_flattened());
        }
        let kind = number % 128;
        bytes.extend(if kind == 40 { TYPE_ARP } else { TYPE_IP4 }.to_be_bytes());
        let destination = match number % 3 {
            0 => random.u32(..),
            _ => popular[random.usize(..popular.len())],
        };
        let mut header = udp_over_ip4(destination, if kind == 80 { 1 } else { 64 });
        header[11] ^= u8::from(kind == 120);
        bytes.extend(header);
        bytes.resize(FRAME_LENGTH, 0);
        Frame::new(&bytes, FRAME_LENGTH as u32)
    });
    frames.collect()
}

fn udp_over_ip4(destination: u32, ttl: u8) -> [u8; 20] {
    let mut header = [0; 20];
    header[..16].copy_from_slice(&[0x45, 0, 0, 42, 0, 0, 0, 0, ttl, 17, 0, 0, 192, 0, 2, 1]);
    header[16..].copy_from_slice(&destination.to_be_bytes());
    let checksum = frame::checksum(&header);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    header
}
