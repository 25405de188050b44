//! A frame as the forwarder sees it, and the arithmetic of its headers.

pub(super) const ETHERNET_HEADER: usize = 14;
pub(super) const VLAN_TAG: usize = 4;
pub(super) const IP4_HEADER: usize = 20;
pub(super) const TYPE_IP4: u16 = 0x0800;
pub(super) const TYPE_VLAN: u16 = 0x8100;

/// Room for an Ethernet header, a tag and an IPv4 header with all the options that fit.
const HEAD: usize = 80;

/// The headers of a frame. A forwarder never reads the payload, so only its length is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub(super) head: [u8; HEAD],
    /// How much of `head` was captured.
    pub(super) captured: u32,
    pub(super) wire_length: u32,
}

impl Frame {
    /// A frame that had `wire_length` bytes, of which `bytes` are the first.
    pub fn new(bytes: &[u8], wire_length: u32) -> Self {
        let captured = bytes.len().min(HEAD);
        let mut head = [0; HEAD];
        head[..captured].copy_from_slice(&bytes[..captured]);
        Self {
            head,
            captured: captured as u32,
            wire_length: wire_length.max(bytes.len() as u32),
        }
    }
}

/// The big-endian 16-bit field at `offset`.
#[inline]
pub(super) fn field(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

/// The Internet checksum of an IPv4 header: 0 when the header holds the right one.
#[inline]
pub(super) fn checksum(header: &[u8]) -> u16 {
    let words = header.as_chunks().0.iter();
    let sum: u64 = words.map(|&word| u64::from(u32::from_be_bytes(word))).sum();
    !fold((sum >> 16) as u32 + u32::from(sum as u16))
}

/// The checksum after a field of the header went from `old` to `new` (RFC 1624, equation 3).
#[inline]
pub(super) fn updated_checksum(checksum: u16, old: u16, new: u16) -> u16 {
    !fold(u32::from(!checksum) + u32::from(!old) + u32::from(new))
}

#[inline]
fn fold(sum: u32) -> u16 {
    let sum = (sum >> 16) + (sum & 0xffff);
    ((sum >> 16) + sum) as u16
}
