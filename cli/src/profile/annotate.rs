//! A function's source and instructions, with the samples beside them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use elf::ElfStream;
use elf::abi::{EM_X86_64, PT_LOAD};
use elf::endian::AnyEndian;
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use perfmon_cli::recording::profile::{Code, Frame, Profile, Sums, file_name};
use perfmon_plugin::internal::text::{nearest, printable};

use super::binary::{Binary, in_both_roots};
use super::sampler::Sampler;
use super::symbols::Symbols;
use super::text;

/// An inlined function may be in many.
const MOST_SYMBOLS: usize = 3;
/// Of a function with more instructions, only those near a sample are shown.
const MOST_INSTRUCTIONS: usize = 300;
const NEAR: usize = 4;
const LARGEST_FUNCTION: u64 = 4 << 20;
const LARGEST_SOURCE: u64 = 16 << 20;

/// A symbol's module, and its first address and end.
type Extent = (usize, u64, u64);

pub fn render(sampler: &mut Sampler, profile: &Profile, function: &str) -> Result<String> {
    let function = function.trim();
    let nodes: BTreeSet<_> = profile.sites.iter().map(|site| &site.node).collect();
    let mut found = BTreeMap::<Extent, BTreeMap<u64, Sums>>::new();
    for ((node, address), sums) in sampler.places() {
        let code = sampler.symbols.code(address);
        if nodes.contains(&node)
            && code
                .frames
                .iter()
                .any(|it| is_named(&it.function, function))
            && let Some((module, range)) = address.0.zip(sampler.symbols.extent(address))
        {
            let samples = found.entry((module, range.start, range.end)).or_default();
            samples.entry(address.1).or_default().add(sums);
        }
    }
    if found.is_empty() {
        let frames = profile.sites.iter().flat_map(|site| &site.code.frames);
        let names: BTreeSet<_> = frames.map(|frame| frame.function.as_str()).collect();
        let mut message = format!("no sample is in '{function}'. ");
        if !names.is_empty() {
            message += &format!(
                "The nearest names are: {}. ",
                nearest(function, names).join(", ")
            );
        }
        bail!(
            "{}",
            printable((message + &text::notes(profile).join(" ")).trim_end())
        );
    }
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by_key(|(_, samples)| std::cmp::Reverse(sum(samples.values()).weight() as u64));
    let mut out = format!("{}\n", text::heading(profile));
    for (extent, samples) in found.iter().take(MOST_SYMBOLS) {
        write_symbol(&mut out, &mut sampler.symbols, *extent, samples, function)?;
    }
    out.push('\n');
    if found.len() > MOST_SYMBOLS {
        writeln!(
            out,
            "It has samples in {} more functions.",
            found.len() - MOST_SYMBOLS
        )?;
    }
    out.extend(text::notes(profile).into_iter().map(|note| note + "\n"));
    Ok(out)
}

fn sum<'a>(all: impl Iterator<Item = &'a Sums>) -> Sums {
    let mut sum = Sums::default();
    all.for_each(|it| sum.add(*it));
    sum
}

/// A name may be typed without its namespace, its parameters of either kind, or a compiler's suffix.
fn is_named(full: &str, typed: &str) -> bool {
    let before = |ends: &[char]| full.split(ends).next().unwrap_or(full);
    let names = [full, before(&['(', '.']), before(&['(', '.', '<'])];
    let (names, typed) = (names.map(str::to_lowercase), typed.to_lowercase());
    let is_whole =
        |before: &str| before.is_empty() || before.ends_with("::") || before.ends_with(' ');
    (names.iter()).any(|name| name.strip_suffix(&typed).is_some_and(is_whole))
}

fn write_symbol(
    out: &mut String,
    symbols: &mut Symbols,
    (module, start, end): Extent,
    samples: &BTreeMap<u64, Sums>,
    function: &str,
) -> Result<()> {
    let binary = symbols.binary(module);
    let binary =
        binary.context("its file is no longer the one that the host loaded: restart the host")?;
    let (listing, built) = (
        disassemble(binary, start..end)?,
        binary.0.metadata()?.modified()?,
    );
    let mut sources = Sources {
        process: symbols.process,
        built,
        files: HashMap::new(),
    };
    let (total, symbol) = (sum(samples.values()), symbols.code((Some(module), start)));
    let path = file_name(symbol.module.as_deref().unwrap_or_default());
    let title = format!(
        "{} in {path}, with {} samples of {function}",
        symbol.symbol(),
        total.samples
    );
    writeln!(out, "\n{}\n  Share  Samples", printable(&title))?;
    let at = |place: usize| listing.get(place).map_or(end, |it| it.0);
    let in_places = |first, last: usize| sum(samples.range(at(first)..at(last + 1)).map(|it| it.1));
    let (mut last_line, mut is_skipping) = (None, false);
    for (place, (address, instruction)) in listing.iter().enumerate() {
        if listing.len() > MOST_INSTRUCTIONS
            && in_places(place.saturating_sub(NEAR), place + NEAR).samples == 0
        {
            if !std::mem::replace(&mut is_skipping, true) {
                writeln!(out, "{:18}...", "")?;
            }
            last_line = None;
            continue;
        }
        is_skipping = false;
        let code = symbols.code((Some(module), *address));
        let frame = Code::own_frame(&code).cloned();
        if let Some(line) =
            (frame.iter().filter(|_| frame != last_line)).find_map(|it| sources.line(it))
        {
            writeln!(out, "{:18}{}", "", printable(&line))?;
        }
        last_line = frame;
        let figures = match in_places(place, place) {
            Sums { samples: 0, .. } => String::new(),
            it => format!(
                "{:6.1}% {:8}",
                100.0 * it.weight() / total.weight(),
                it.samples
            ),
        };
        writeln!(out, "{figures:16}    {address:8x}:  {instruction}")?;
    }
    for (path, _) in sources.files.iter().filter(|(_, it)| it.is_none()) {
        writeln!(
            out,
            "{} is missing, or newer than the binary, so its text is not shown.",
            printable(path)
        )?;
    }
    Ok(())
}

/// Each instruction's address and text. Only x86 is decoded: the others' are given as words.
fn disassemble(binary: &Binary, range: Range<u64>) -> Result<Vec<(u64, String)>> {
    let file = ElfStream::<AnyEndian, _>::open_stream(&binary.0).context("cannot read its file")?;
    let segments = file.segments().iter().filter(|it| it.p_type == PT_LOAD);
    let mut segments = segments.filter(|it| range.start.wrapping_sub(it.p_vaddr) < it.p_filesz);
    let segment = segments.next().context("its file does not have its code")?;
    ensure!(
        range.end - range.start <= LARGEST_FUNCTION,
        "it is too large to annotate: use --lines"
    );
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let offset = segment
        .p_offset
        .saturating_add(range.start - segment.p_vaddr);
    (binary.0.read_exact_at(&mut bytes, offset)).context("cannot read its code")?;
    if file.ehdr.e_machine != EM_X86_64 {
        let words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&it| format!(".inst {:#010x}", u32::from_ne_bytes(it)));
        return Ok(range.step_by(4).zip(words).collect());
    }
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_rip_relative_addresses(true);
    let decoder = Decoder::with_ip(64, &bytes, range.start, DecoderOptions::NONE).into_iter();
    let listing = decoder.map(|instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        (instruction.ip(), text)
    });
    Ok(listing.collect())
}

/// The source files of one binary.
struct Sources {
    process: Option<i32>,
    built: SystemTime,
    files: HashMap<String, Option<Vec<String>>>,
}

impl Sources {
    /// Its place, and its text if the file is at hand.
    fn line(&mut self, frame: &Frame) -> Option<String> {
        let (place, path) = (frame.place()?, frame.path.as_ref()?);
        let lines = self.files.entry(path.clone()).or_insert_with(|| {
            let mut files = in_both_roots(Path::new(path), self.process);
            let Binary(file) = files.find_map(|name| Binary::open(&name))?;
            // A file that has been edited since would put other text beside the samples.
            (file.metadata().ok()?.modified().ok()? <= self.built).then_some(())?;
            let mut bytes = Vec::new();
            file.take(LARGEST_SOURCE).read_to_end(&mut bytes).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            Some(
                text.lines()
                    .map(|line| line.trim().replace('\t', " "))
                    .collect(),
            )
        });
        let text = lines
            .as_ref()
            .and_then(|lines| lines.get(frame.line? as usize - 1));
        Some(
            format!("{place}  {}", text.map_or("", String::as_str))
                .trim_end()
                .into(),
        )
    }
}
