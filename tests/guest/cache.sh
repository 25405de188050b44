# shellcheck shell=bash disable=SC2034
# Where tests/setup keeps what it fetches and builds.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/perfmon

# A standard library serves only the compiler that built it.
built_sysroot=$cache/sysroot-$(rustc -vV | cksum | cut -d ' ' -f 1)

# Whether the sysroot $1 has the standard library for the target $2.
has_std() {
    compgen -G "$1/lib/rustlib/$2/lib/libstd-*.rlib" >/dev/null
}
