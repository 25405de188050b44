#!/bin/bash
# Builds a .deb and an .rpm in target/packages. `make packages` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

die() { echo "$*" >&2 && exit 1; }
for tool in dpkg-deb rpmbuild; do
    command -v $tool >/dev/null || die "$tool is missing: install dpkg and rpm (on Fedora, rpm-build)"
done

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=$target/packages
arch=$(uname -m)
case $arch in
x86_64) debian_arch=amd64 conda_arch=linux-64 ;;
aarch64) debian_arch=arm64 conda_arch=linux-aarch64 ;;
*) die "packages are made for x86-64 and arm64; here, use \`make install\`" ;;
esac

# A program needs the glibc that it was linked with, and Rust allows none older than this one.
if [[ ! ${CC:-} ]]; then
    export CARGO_TARGET_DIR=$target/portable
    export CC=$CARGO_TARGET_DIR/cc/bin/$arch-conda-linux-gnu-gcc
    export "CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU_LINKER=$CC"
    [[ -x $CC ]] || command -v micromamba >/dev/null ||
        die "micromamba is missing, which fetches a compiler for glibc 2.17: install it, or give CC=cc to build for this machine's glibc"
    [[ -x $CC ]] || micromamba create --yes --quiet --prefix "$CARGO_TARGET_DIR/cc" --override-channels \
        --channel conda-forge "gcc_impl_$conda_arch" "sysroot_$conda_arch=2.17"
    # That compiler would name its own folder as a place to look for libraries.
    rm -f "$(dirname "$("$CC" -print-libgcc-file-name)")/specs"
fi
make all

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
summary="Tells which node of a dataplane is slow, and why"
description="It measures VPP, DPDK programs and other dataplanes with hardware counters."

# stage FOLDER LIBDIR
stage() {
    DESTDIR=$1 PREFIX=/usr LIBDIR=$2 packaging/install.sh >/dev/null
    find "$1/usr" -type f -perm -u+x -exec strip {} +
    strip --strip-debug --remove-section=.llvmbc --remove-section=.llvmcmd "$1/usr/$2/libperfmon.a"
    gzip -9n "$1/usr/share/man/man1/perfmon.1"
    install -D -m 644 -t "$1/usr/share/doc/perfmon" README.md CHANGELOG.md LICENSE
    cp -r --no-preserve=mode docs "$1/usr/share/doc/perfmon"
}

stage "$scratch/deb" "lib/$arch-linux-gnu"
version=$("$scratch/deb/usr/bin/perfmon" --version)
version=${version##* }
glibc=$(find "$scratch/deb" -type f -perm -u+x -exec objdump -p {} + | grep -o 'GLIBC_2[0-9.]*' | sort -V | tail -n 1)
glibc=${glibc#GLIBC_}

on_install='[ ! -d /run/systemd/system ] || { systemctl daemon-reload && systemctl try-restart perfmon-export; } || true'
on_removal='[ ! -d /run/systemd/system ] || systemctl disable --now perfmon-export || true'

control=$scratch/deb/DEBIAN
install -d "$control" "$out"
cat >"$control/control" <<END
Package: perfmon
Version: $version
Architecture: $debian_arch
Maintainer: The perfmon project
Section: net
Priority: optional
Installed-Size: $(du -sk "$scratch/deb/usr" | cut -f 1)
Depends: libc6 (>= $glibc), libgcc-s1 | libgcc1
Description: $summary
 $description
END
echo 'activate-noawait ldconfig' >"$control/triggers"
printf '%s\n' '#!/bin/sh' "$on_install" >"$control/postinst"
printf '%s\n' '#!/bin/sh' "[ \"\$1\" != remove ] || $on_removal" >"$control/prerm"
chmod +x "$control"/{postinst,prerm}
dpkg-deb --root-owner-group -Zgzip -z6 --build "$scratch/deb" "$out/perfmon_${version}_$debian_arch.deb" >/dev/null

stage "$scratch/rpm" lib64
cat >"$scratch/spec" <<END
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
Name: perfmon
Version: $version
Release: 1
Summary: $summary
License: Apache-2.0
%description
$description
%install
cp -a $scratch/rpm/usr %{buildroot}
%post
/sbin/ldconfig
$on_install
%preun
[ "\$1" != 0 ] || $on_removal
%postun -p /sbin/ldconfig
%files
$(cd "$scratch/rpm" && find usr ! -type d -printf '/%p\n' -o \( -path '*/perfmon' -o -path '*/perfmon/*' \) -printf '%%dir /%p\n')
END
rpmbuild --quiet -bb --define "_topdir $scratch/top" --define "_dbpath $scratch/db" "$scratch/spec"
mv "$scratch/top/RPMS/$arch"/*.rpm "$out"
echo "Built in $out, for glibc $glibc or later:" "perfmon_${version}_$debian_arch.deb" "perfmon-$version-1.$arch.rpm"
