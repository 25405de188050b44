#!/bin/bash
# Installs what `cargo build --release` has built. `make install` does both.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

# It rises only if the C interface breaks.
soname=libperfmon.so.0
# What Rust's standard library needs. The compiler adds the unwinder, shared or static.
system_libraries=(-lpthread -ldl -lm -lrt -lutil)

# make leaves a ~ as it was typed.
absolute() { realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//$HOME/}"; }

prefix=$(absolute "${PREFIX:-/usr/local}")
libdir=${LIBDIR:-lib}
[[ $libdir == [/~]* ]] || libdir=$prefix/$libdir
libdir=$(absolute "$libdir")
stage=${DESTDIR:+$(absolute "$DESTDIR")}
built=${CARGO_TARGET_DIR:-target}/release
version=$("$built/perfmon" --version)
version=${version##* }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Cargo's own shared library has no soname, so that a host linked with it runs from the build
# folder. This one is the same code, linked from the archive.
read -ra linker <<<"${CC:-cc} ${LDFLAGS:-}"
"${linker[@]}" -shared -o "$scratch/library" -Wl,--whole-archive "$built/libperfmon.a" -Wl,--no-whole-archive \
    "-Wl,-soname,$soname" -Wl,--version-script=packaging/exports.map \
    -Wl,--gc-sections,--strip-debug,--as-needed,--no-undefined,-z,relro,-z,now,-z,noexecstack,-z,nodelete \
    "${system_libraries[@]}"

libdir_in_pc=${libdir/#"$prefix"\//\$\{prefix\}/}
cat >"$scratch/perfmon.pc" <<END
prefix=${prefix// /\\ }
libdir=${libdir_in_pc// /\\ }
includedir=\${prefix}/include

Name: perfmon
Description: Measures the graph nodes of a dataplane with hardware counters
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir} -lperfmon
Libs.private: ${system_libraries[*]}
END
unit=$(<packaging/perfmon-export.service)
echo "${unit/@BINDIR@/"${prefix//%/%%}/bin"}" >"$scratch/unit"
"$built/perfmon" man >"$scratch/man"
for shell in bash fish zsh; do
    "$built/perfmon" completions $shell >"$scratch/$shell"
done

put() { install -D -m "$1" "$2" "$stage$3"; }

put 755 "$built/perfmon" "$prefix/bin/perfmon"
put 755 "$scratch/library" "$libdir/libperfmon.so.$version"
ln -sfn "libperfmon.so.$version" "$stage$libdir/$soname"
ln -sfn "$soname" "$stage$libdir/libperfmon.so"
put 644 "$built/libperfmon.a" "$libdir/libperfmon.a"
put 755 "$built/libperfmon_dpdk.so" "$libdir/libperfmon_dpdk.so"
# By this link the program finds it, whatever the libraries' folder is.
install -d "$stage$prefix/libexec/perfmon"
ln -sfnr "$stage$libdir/libperfmon_dpdk.so" "$stage$prefix/libexec/perfmon/libperfmon_dpdk.so"
if [[ ${VPP_PREFIX:-} ]]; then
    plugin=$built/../vpp/perfmon_rs_plugin.so
    vpp=$(sed -n 's/^#define VPP_BUILD_VER "\(.*\)"/\1/p' "$VPP_PREFIX/include/vpp/app/version.h")
    if ! grep -qsF -- "$vpp" "$plugin"; then
        echo "the plugin for VPP $vpp is not built: run \`make VPP_PREFIX=$VPP_PREFIX\` first" >&2
        exit 1
    fi
    put 755 "$plugin" "$prefix/libexec/perfmon/vpp/$vpp/${plugin##*/}"
fi
put 644 "$scratch/perfmon.pc" "$libdir/pkgconfig/perfmon.pc"
for header in ffi/include/*.h; do
    put 644 "$header" "$prefix/include/${header##*/}"
done
put 644 "$scratch/unit" "$prefix/lib/systemd/system/perfmon-export.service"
for name in prometheus-alerts.yml grafana-dashboard.json; do
    put 644 "docs/$name" "$prefix/share/perfmon/$name"
done
put 644 packaging/perfmon-export.yaml "$prefix/share/perfmon/perfmon-export.yaml"
put 644 "$scratch/man" "$prefix/share/man/man1/perfmon.1"
put 644 "$scratch/bash" "$prefix/share/bash-completion/completions/perfmon"
put 644 "$scratch/fish" "$prefix/share/fish/vendor_completions.d/perfmon.fish"
put 644 "$scratch/zsh" "$prefix/share/zsh/site-functions/_perfmon"

echo "Installed perfmon $version under $stage$prefix."
[[ $stage ]] || echo "If a host cannot find $soname, run ldconfig as root, or add $libdir to LD_LIBRARY_PATH."
