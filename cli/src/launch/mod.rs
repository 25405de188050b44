//! `perfmon run`: becomes another program, with our library preloaded.

mod keeper;
mod report;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use elf::ElfStream;
use elf::endian::AnyEndian;
use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::commands;
use perfmon_plugin::internal::preload::{BUNDLE, JSON, KEEPER, LOADED};
use perfmon_plugin::internal::text::printable;

use crate::client::Host;
use crate::{installed, output};

#[derive(clap::Args)]
#[command(
    after_help = "The program listens on the usual socket, so every other command works on it. \
    It keeps its standard streams, signals and exit status."
)]
pub struct Args {
    /// Start this bundle at once, and print its table on standard error at the end.
    /// Options of `start` may follow the name, as in 'runtime budget 1'
    #[arg(long, value_name = "NAME")]
    bundle: Option<String>,
    /// Write the statistics to FILE at the end, in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Rust's runtime ignores SIGPIPE before `main`, and forgets what the process was given.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        // SAFETY: all zeros is a valid action, and with no new one this only reads.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action
        };
        WAS_SIGPIPE_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
    note_sigpipe
};

/// Returns only if the program cannot be started.
pub fn run(args: &Args, host: &Host) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a program")?;
    let mut command = Command::new(program);
    command.args(arguments);
    for name in [BUNDLE, JSON, KEEPER, LOADED] {
        command.env_remove(name);
    }
    if let Some(words) = &args.bundle {
        command.env(BUNDLE, checked_bundle(words)?);
    }
    if let Some(path) = &args.json {
        report::check_writable(path).with_context(|| format!("cannot write {path:?}"))?;
    }
    if let Some(path) = host.named() {
        command.env("PERFMON_SOCKET", absolute(path)?);
    }
    preload(&mut command, &installed::dpdk_library()?)?;
    allow_before_sanitizer(&mut command);
    if let Some(path) = &args.json {
        report::prepare(path, &mut command).with_context(|| format!("cannot write {path:?}"))?;
    }
    let name = program.to_string_lossy();
    let name = printable(&name);
    if let Some(reason) = which::which(program).ok().and_then(|path| obstacle(&path)) {
        output::note(format_args!("perfmon: {name} is not measured: {reason}"));
    }
    if WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: nothing forks, and ignoring a signal installs no code.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
    let error = command.exec();
    output::note(format_args!("perfmon: cannot run {name}: {error}"));
    // As a shell would end.
    Ok(ExitCode::from(match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    }))
}

/// A slip of the finger should not cost a whole run of the program.
fn checked_bundle(words: &str) -> Result<String> {
    let words: Vec<_> = words.split_whitespace().collect();
    let name = words
        .first()
        .context("--bundle needs a name; `perfmon show bundle` lists them")?;
    let words = words.join(" ");
    format!("perfmon start bundle {words}").parse::<commands::Command>()?;
    Perfmon::new(perfmon_bundles::registry()?).command(&format!("show perfmon bundle {name}"))?;
    Ok(words)
}

/// Adds the library to those that the user preloads.
fn preload(command: &mut Command, library: &Path) -> Result<()> {
    let mut append = |name: &str, entry: &Path| {
        let mut list = env::var_os(name).unwrap_or_default();
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(entry);
        command.env(name, list);
    };
    let text = library.to_string_lossy();
    ensure!(
        !text.contains([':', ';']),
        "the loader cannot take a path with `:` or `;`, as {library:?} has; install perfmon elsewhere"
    );
    match library.parent() {
        // A space separates the entries of the first list, but not those of the second.
        Some(folder) if text.contains(' ') => {
            append("LD_PRELOAD", Path::new(installed::DPDK_LIBRARY));
            append("LD_LIBRARY_PATH", folder);
        }
        _ => append("LD_PRELOAD", library),
    }
    Ok(())
}

/// AddressSanitizer ends a program unless it is the first library, lest another take the place of
/// its `malloc`. Ours has none.
fn allow_before_sanitizer(command: &mut Command) {
    let mut options = OsString::from("verify_asan_link_order=0:");
    options.push(env::var_os("ASAN_OPTIONS").unwrap_or_default());
    command.env("ASAN_OPTIONS", options);
}

/// Why nothing can be preloaded into this program, which the library cannot then say itself.
fn obstacle(program: &Path) -> Option<&'static str> {
    let file = fs::metadata(program).ok()?;
    let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw();
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != group.as_raw();
    let has_capabilities =
        rustix::fs::getxattr(program, "security.capability", &mut [0u8; 64]).is_ok();
    if changes_user || changes_group || (has_capabilities && !user.is_root()) {
        return Some(
            "it gains privilege, so the loader preloads nothing. Give EAL `-d` and the path of libperfmon_dpdk.so",
        );
    }
    let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let has_loader = (elf.segments().iter()).any(|segment| segment.p_type == elf::abi::PT_INTERP);
    (!has_loader).then_some(
        "it is wholly static, so nothing can be preloaded. Link it with a shared C library",
    )
}
