//! Reads the frames of a pcap or pcapng file, which may be gzipped.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use byteorder::{BigEndian, ByteOrder, LittleEndian};
use flate2::read::MultiGzDecoder;
use pcap_file::pcap::{PcapParseError, PcapParser};
use pcap_file::pcapng::{RawBlock, RawBlockParseError};

use super::frame::Frame;
use super::link::Link;

const MAX_BYTES: u64 = 1 << 30;
const MAX_FRAMES: usize = 4_000_000;
/// The kinds of pcapng's blocks.
const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const PACKET: u32 = 6;
const TAKE_A_PART: &str = "take a part of it with `tcpdump -r FILE -c 100000 -w PART`";

/// Every frame of the capture at `path`, which may be a pipe.
pub fn read(path: &Path) -> Result<Vec<Frame>> {
    frames_of(path).with_context(|| format!("cannot replay {path:?}"))
}

fn frames_of(path: &Path) -> Result<Vec<Frame>> {
    let check_size = |bytes: u64| {
        ensure!(
            bytes <= MAX_BYTES,
            "it is larger than the limit of 1 GiB; {TAKE_A_PART}"
        );
        Ok(())
    };
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    let mut bytes = Vec::new();
    (&file).take(4).read_to_end(&mut bytes)?;
    let mut input: Box<dyn Read> = Box::new(file);
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let start = std::io::Cursor::new(std::mem::take(&mut bytes));
        input = Box::new(MultiGzDecoder::new(start.chain(input)));
        read_more(&mut input, 4, &mut bytes)?;
    }
    let parse = match bytes[..] {
        [0x0a, 0x0d, 0x0d, 0x0a] => parse_pcapng,
        [0xa1, 0xb2, 0xc3, 0xd4] | [0xd4, 0xc3, 0xb2, 0xa1] => parse_pcap,
        [0xa1, 0xb2, 0x3c, 0x4d] | [0x4d, 0x3c, 0xb2, 0xa1] => parse_pcap,
        [] => bail!("the file is empty; give a capture with at least one frame"),
        _ => bail!(
            "it is not a pcap or pcapng file; unpack it if it is compressed and not by gzip, \
             or convert it with `editcap -F pcap FILE NEW`"
        ),
    };
    read_more(&mut input, MAX_BYTES, &mut bytes)?;
    check_size(bytes.len() as u64)?;
    let mut frames = Frames(Vec::new());
    parse(&bytes, &mut frames)?;
    ensure!(
        !frames.0.is_empty(),
        "the capture is empty; give one with at least one frame"
    );
    Ok(frames.0)
}

fn read_more(input: &mut dyn Read, most: u64, bytes: &mut Vec<u8>) -> Result<()> {
    match input.take(most).read_to_end(bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            bail!(
                "the file is truncated; copy it again, or keep what is there with `zcat FILE > NEW`"
            )
        }
        read => read.map(drop).context("the file is damaged; copy it again"),
    }
}

fn parse_pcap(bytes: &[u8], frames: &mut Frames) -> Result<()> {
    let explain = |error, frames: &Frames| match error {
        PcapParseError::IncompleteBuffer(..) => frames.truncated(),
        error => frames.damaged(error.into()),
    };
    let (mut rest, parser) = PcapParser::new(bytes).map_err(|error| explain(error, frames))?;
    // The upper half of the field says whether frames end in a check sequence.
    let link = Link::new(u32::from(parser.header().datalink) as u16)?;
    while !rest.is_empty() {
        // Raw, since an odd time stamp or snapshot length is no reason to refuse a frame.
        let (after, packet) =
            (parser.next_raw_packet(rest)).map_err(|error| explain(error, frames))?;
        frames.push(link.frame(&packet.data, packet.orig_len))?;
        rest = after;
    }
    Ok(())
}

/// Blocks are taken raw, so that no option can fail a file: none is needed here.
fn parse_pcapng(mut rest: &[u8], frames: &mut Frames) -> Result<()> {
    let (mut links, mut is_big) = (Vec::new(), false);
    while !rest.is_empty() {
        if rest.starts_with(&SECTION.to_be_bytes()) {
            (links, is_big) = (Vec::new(), rest.get(8) == Some(&0x1a));
        }
        rest = match is_big {
            true => take_block::<BigEndian>(rest, &mut links, frames)?,
            false => take_block::<LittleEndian>(rest, &mut links, frames)?,
        };
    }
    Ok(())
}

/// `links` has the link type of each of the section's interfaces. Returns what follows the block.
fn take_block<'a, B: ByteOrder>(
    bytes: &'a [u8],
    links: &mut Vec<u16>,
    frames: &mut Frames,
) -> Result<&'a [u8]> {
    let (rest, block) = RawBlock::from_slice::<B>(bytes).map_err(|error| match error {
        RawBlockParseError::IncompleteBuffer(..) => frames.truncated(),
        error => frames.damaged(error.into()),
    })?;
    let body = &*block.body;
    let too_short = || frames.damaged(anyhow!("a block is shorter than its contents"));
    let part = |start: usize, length: usize| body.get(start..start + length).ok_or_else(too_short);
    let word = |start| part(start, 4).map(B::read_u32);
    let with_lengths =
        |interface| Ok::<_, Error>((interface, part(20, word(12)? as usize)?, word(16)?));
    let (interface, data, wire_length) = match block.type_ {
        INTERFACE => {
            links.push(B::read_u16(part(0, 2)?));
            return Ok(rest);
        }
        PACKET => with_lengths(word(0)?)?,
        OLD_PACKET => with_lengths(B::read_u16(part(0, 2)?).into())?,
        SIMPLE_PACKET => (
            0,
            part(4, (word(0)? as usize).min(body.len() - 4))?,
            word(0)?,
        ),
        _ => return Ok(rest),
    };
    let place = || format!("frame {} is from interface {interface}", frames.0.len() + 1);
    let link = links.get(interface as usize);
    let link =
        link.ok_or_else(|| frames.damaged(anyhow!("{}, which it does not describe", place())))?;
    let link = Link::new(*link).with_context(place)?;
    frames.push(link.frame(data, wire_length)).map(|()| rest)
}

/// The frames read so far.
struct Frames(Vec<Frame>);

impl Frames {
    fn push(&mut self, frame: Frame) -> Result<()> {
        ensure!(
            self.0.len() < MAX_FRAMES,
            "it has more than the limit of {MAX_FRAMES} frames; {TAKE_A_PART}"
        );
        self.0.push(frame);
        Ok(())
    }

    fn truncated(&self) -> Error {
        anyhow!("the file is truncated {}", self.place_and_remedy())
    }

    fn damaged(&self, cause: Error) -> Error {
        anyhow!(
            "the file is damaged ({cause:#}) {}",
            self.place_and_remedy()
        )
    }

    fn place_and_remedy(&self) -> String {
        match self.0.len() {
            0 => "before the end of its first frame; copy or capture it again".into(),
            whole => format!(
                "after frame {whole}; copy it again, or keep its whole frames with \
                 `tcpdump -r FILE -c {whole} -w NEW`"
            ),
        }
    }
}
