//! A function's source and instructions, with the samples beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use perfmon_cli::recording::profile::{Code, Profile, Sums, file_name};
use perfmon_plugin::internal::snapshot::samples::Address;
use perfmon_plugin::internal::text::{nearest, printable};

use super::binary::Binary;
use super::sampler::Sampler;
use super::sources::Sources;
use super::symbols::Symbols;
use super::text;

/// An inlined function may be in many.
const MOST_SYMBOLS: usize = 3;
/// Of a function with more instructions, only those near a sample are shown.
const MOST_INSTRUCTIONS: usize = 300;
const NEAR: usize = 4;
const LARGEST_FUNCTION: u64 = 4 << 20;

/// A symbol's module, and its first address and end.
type Extent = (u16, u64, u64);

pub fn render(
    sampler: &mut Sampler,
    profile: &Profile,
    function: &str,
    folder: Option<&Path>,
) -> Result<String> {
    // After a name, the table may say which of several it is.
    let function = function.trim();
    let function = function
        .rsplit_once(" (")
        .filter(|(_, rest)| rest.ends_with(')') && rest.contains('.'))
        .map_or(function, |(name, _)| name);
    let nodes: BTreeSet<_> = profile.sites.iter().map(|site| &site.node).collect();
    let mut found = BTreeMap::<Extent, BTreeMap<u64, Sums>>::new();
    for ((node, address), sums) in sampler.addresses() {
        let code = sampler.symbols.code(address);
        if nodes.contains(&node)
            && code
                .calls()
                .iter()
                .any(|call| is_named(&call.frame.function, function))
            && let Some((module, range)) = address.module().zip(sampler.symbols.extent(address))
        {
            let samples = found.entry((module, range.start, range.end)).or_default();
            samples.entry(address.offset()).or_default().add(sums);
        }
    }
    if found.is_empty() {
        let frames = profile.sites.iter().flat_map(|site| &site.code.frames);
        let names: BTreeSet<_> = frames.map(|frame| frame.function.as_str()).collect();
        let mut message = format!(
            "no sample is in '{function}' itself; `--tree --lines` shows the time in what it calls. "
        );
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
        write_symbol(
            &mut out,
            &mut sampler.symbols,
            *extent,
            samples,
            function,
            folder,
        )?;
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
    folder: Option<&Path>,
) -> Result<()> {
    let binary = symbols
        .file(Address::new(Some(module), start))
        .and_then(|file| file.binary.as_ref().ok());
    let binary =
        binary.context("its file is no longer the one that the host loaded: restart the host")?;
    let (listing, built) = (disassemble(binary, start..end)?, binary.modified);
    let mut sources = Sources::new(symbols.host.clone(), folder, built);
    let (total, symbol) = (
        sum(samples.values()),
        symbols.code(Address::new(Some(module), start)),
    );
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
        let code = symbols.code(Address::new(Some(module), *address));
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
    for path in sources.missing() {
        writeln!(
            out,
            "{} is missing, newer than the binary, or closed to the host, so its text is not shown. \
             `--source FOLDER` names a copy.",
            printable(path)
        )?;
    }
    Ok(())
}

/// Each instruction's address and text. Only x86 is decoded: the others' are given as words.
fn disassemble(binary: &Binary, range: Range<u64>) -> Result<Vec<(u64, String)>> {
    ensure!(
        range.end - range.start <= LARGEST_FUNCTION,
        "it is too large to annotate: use --lines"
    );
    let bytes = binary
        .code(range.start, range.end - range.start)
        .context("its file does not have its code")?;
    if !cfg!(target_arch = "x86_64") {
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
    let decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE).into_iter();
    let listing = decoder.map(|instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        (instruction.ip(), text)
    });
    Ok(listing.collect())
}
