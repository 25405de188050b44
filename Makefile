# make install [PREFIX=DIR] [LIBDIR=DIR] [DESTDIR=DIR] [VPP_PREFIX=DIR], or make packages: see docs/install.md.

CARGO ?= cargo
export CARGO CC DESTDIR LDFLAGS LIBDIR PREFIX VPP_PREFIX

.PHONY: all install packages

all:
	$(CARGO) build --release
	$(if $(VPP_PREFIX),$(MAKE) -C ffi/vpp)

# Under sudo it installs what `make` has built, since root seldom has the user's Rust.
install: $(if $(and $(SUDO_USER),$(wildcard $(or $(CARGO_TARGET_DIR),target)/release/libperfmon.a)),,all)
	packaging/install.sh

# Unless a compiler is chosen, it takes one that builds for an old glibc.
packages:
	$(if $(filter default,$(origin CC)),CC= )packaging/packages.sh
