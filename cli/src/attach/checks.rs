//! Decides from outside whether a process can be attached, and how. Whatever is in doubt is refused.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfmon_plugin::internal::attach::DPDK_RELEASES;
use perfmon_plugin::internal::text::printable;

use super::library::Library;
use super::{machine, seccomp};
use crate::installed;
use crate::installed::COPY;
use crate::process::image::{Image, Module};
use crate::process::{Kind, Process};
use crate::ptrace::Tracee;

/// For an instance, its threads' stacks and its first run, besides the library's own file.
const LEAST_MEMORY: u64 = 32 << 20;
const LEAST_DESCRIPTORS: u64 = 16;
/// Where a loader looks for the C library's own companions.
const LIBRARY_FOLDERS: [&str; 3] = ["lib64", "usr/lib64", "usr/lib"];

/// A process that has passed.
pub struct Plan {
    pub image: Image,
    pub library: Library,
    /// As in `VPP 26.06-release`.
    pub release: String,
    /// The one to borrow.
    pub thread: i32,
    /// Whether that thread forwards packets too.
    pub forwards: bool,
    pub functions: Functions,
}

/// Addresses in the process.
pub struct Functions {
    pub memfd_create: u64,
    pub dlopen: u64,
    pub close: u64,
}

pub fn image_of(process: &Process) -> Result<Image> {
    Image::of(process).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("that takes a debugger's permission: run as root, or with CAP_SYS_PTRACE")
        }
        _ => anyhow!("cannot read its memory: {error}"),
    })
}

/// It stops no thread. `plugin` is the user's choice for a VPP.
pub fn plan(process: &Process, plugin: Option<&Path>) -> Result<Plan> {
    ensure!(
        !process
            .field("State")
            .is_some_and(|state| state.starts_with(['T', 't'])),
        "it is stopped: let it go on first"
    );
    ensure!(
        process.number("TracerPid").is_none_or(|tracer| tracer == 0),
        "a debugger is attached to it: end that first"
    );
    let image = image_of(process)?;
    let (release, library, thread) = match (vpp_version(&image), process.interrupt_thread()) {
        (Some(version), _) => (
            format!("VPP {}", printable(&version)),
            plugin_for(&version, plugin)?,
            process.pid,
        ),
        (None, _) if process.kind() == Some(Kind::Vpp) => {
            bail!("it does not show its version of VPP: restart it with perfmon's plugin")
        }
        (None, Some(_)) if plugin.is_some() => bail!("it is no VPP, so leave out --plugin"),
        (None, Some(thread)) => (
            dpdk_release(&image)?,
            Library::open(&installed::dpdk_library()?)?,
            thread,
        ),
        (None, None) => bail!(
            "it is neither VPP nor a DPDK program that has started: `perfmon hosts` lists those"
        ),
    };
    let functions = check_libc(process, &image, &library)?;
    if !has_library(&image, &library)? {
        check_room(process, &library)?;
    }
    let forwards = thread == process.pid && process.thread(|name| name.contains("_wk_")).is_none();
    Ok(Plan {
        image,
        library,
        release,
        thread,
        forwards,
        functions,
    })
}

/// Whether an earlier attach has left this one there.
pub fn has_library(image: &Image, library: &Library) -> Result<bool> {
    match image
        .modules
        .iter()
        .find(|module| image.has_perfmon(module))
    {
        None => Ok(false),
        Some(module) if module.path.contains(&library.name()) => Ok(true),
        Some(module) if module.path.contains(COPY) => {
            bail!(
                "another build of perfmon has been attached to it: attach with the perfmon that did so, or restart it"
            )
        }
        Some(_) => bail!(
            "it has perfmon already, but no socket: in VPP, use vppctl or set `perfmon {{ socket PATH }}`"
        ),
    }
}

fn vpp_version(image: &Image) -> Option<String> {
    let mut versions = image
        .symbols("vlib_plugin_app_version")
        .filter_map(|pointer| image.text(image.word(pointer)?, 128));
    versions.find(|version| !version.is_empty())
}

/// VPP's structures change between builds, so no other will do.
fn plugin_for(version: &str, chosen: Option<&Path>) -> Result<Library> {
    let fits = |library: &Library| library.vpp_version.as_deref() == Some(version);
    let found = match chosen {
        Some(path) => Some(Library::open(path)?),
        None => installed::vpp_plugins()?
            .iter()
            .filter_map(|path| Library::open(path).ok())
            .find(fits),
    };
    let remedy = "In perfmon's source, `make install VPP_PREFIX=DIR` builds one against that VPP's headers; or give --plugin";
    let version = printable(version);
    match found {
        Some(library) if fits(&library) => Ok(library),
        Some(Library {
            path, vpp_version, ..
        }) => {
            let other = vpp_version.map_or("no VPP".into(), |other| {
                format!("VPP {}", printable(&other))
            });
            bail!("it is VPP {version}, and {path:?} was built for {other}. {remedy}")
        }
        None => bail!("no plugin for VPP {version} is installed. {remedy}"),
    }
}

fn dpdk_release(image: &Image) -> Result<String> {
    let constant =
        |function| machine::returned_constant(&image.read(image.symbols(function).next()?, 16)?);
    let (year, month) = (constant("rte_version_year").zip(constant("rte_version_month")))
        .context("it hides DPDK's functions: link it with --export-dynamic")?;
    let release = format!("{year:02}.{month:02}");
    ensure!(
        DPDK_RELEASES.contains(&&*release),
        "it has DPDK {release}, and perfmon knows only {}",
        DPDK_RELEASES.join(", ")
    );
    Ok(format!("DPDK {release}"))
}

fn check_libc(process: &Process, image: &Image, library: &Library) -> Result<Functions> {
    let libc = image
        .modules
        .iter()
        .find(|module| module.symbol("gnu_get_libc_version").is_some());
    let libc =
        libc.context("it has no shared glibc, so nothing can be loaded into it: link perfmon in")?;
    let has_version = |version: &&String| {
        libc.names
            .split(|&byte| byte == 0)
            .any(|name| name == version.as_bytes())
    };
    if let Some(version) = library
        .versions
        .iter()
        .rfind(|version| !has_version(version))
    {
        bail!(
            "its C library is too old for {:?}, which needs {version}: use perfmon's packages, or build it on that system",
            library.path
        );
    }
    // Its map has paths from our root if it has only changed its own.
    let root = process.path("root").read_link()?;
    let beside_libc = (Path::new(&libc.path).parent())
        .and_then(|folder| folder.strip_prefix(&root).or(folder.strip_prefix("/")).ok());
    let folders = || LIBRARY_FOLDERS.iter().map(Path::new).chain(beside_libc);
    for needed in &library.libraries {
        let stem = needed.split(['.', '-']).next().unwrap_or_default();
        let is_loaded = image
            .modules
            .iter()
            .any(|module| module.file_name().split(['.', '-']).next() == Some(stem));
        ensure!(
            is_loaded
                || folders().any(|folder| process
                    .path("root")
                    .join(folder)
                    .join(needed)
                    .symlink_metadata()
                    .is_ok()),
            "its files lack {needed}, which perfmon's library needs: install that in its container"
        );
    }
    let has_proc = process.path("root/proc/self").symlink_metadata().is_ok();
    ensure!(
        has_proc,
        "it has no /proc, through which the library is loaded: mount that in its root"
    );
    let libdl = image
        .modules
        .iter()
        .find(|module| module.file_name().starts_with("libdl"));
    let function = |name| {
        let found = [Some(libc), libdl]
            .into_iter()
            .flatten()
            .find_map(|module: &Module| module.symbol(name));
        found.with_context(|| format!("its C library has no {name}: start it with perfmon instead"))
    };
    Ok(Functions {
        memfd_create: function("memfd_create")?,
        dlopen: function("dlopen")?,
        close: function("close")?,
    })
}

fn check_room(process: &Process, library: &Library) -> Result<()> {
    let needed = LEAST_MEMORY + library.bytes.len() as u64;
    if let Some(room) = process.room().filter(|room| room.bytes < needed) {
        bail!(
            "it has room for {} MiB more, and perfmon needs {}: {}",
            room.bytes >> 20,
            needed >> 20,
            room.remedy
        );
    }
    ensure!(
        process
            .spare_descriptors()
            .is_none_or(|spare| spare >= LEAST_DESCRIPTORS),
        "it has hardly a descriptor left: raise its limit with `prlimit --nofile`"
    );
    Ok(())
}

/// A filter can only be read from a thread that is stopped, so this comes last.
pub fn check_filters(process: &Process, thread: i32) -> Result<()> {
    if process
        .read(&format!("task/{thread}/status"))?
        .contains("\nSeccomp:\t0")
        || process.field("Seccomp").is_none()
    {
        return Ok(());
    }
    let filters = Tracee::stop(thread).and_then(|tracee| tracee.filters());
    let filters = filters
        .context("it has a seccomp filter, which only root can read, from outside any container")?;
    let forbidden = seccomp::forbidden(&filters);
    ensure!(
        forbidden.is_empty(),
        "its seccomp filter does not allow {}: allow those, or start it with perfmon",
        forbidden.join(", ")
    );
    Ok(())
}
