# make install [PREFIX=DIR] [LIBDIR=DIR] [DESTDIR=DIR]: see docs/install.md.

CARGO ?= cargo
export CC DESTDIR LDFLAGS LIBDIR PREFIX

.PHONY: all install

all:
	$(CARGO) build --release

# Under sudo it installs what `make` has built, since root seldom has the user's Rust.
install: $(if $(and $(SUDO_USER),$(wildcard $(or $(CARGO_TARGET_DIR),target)/release/libperfmon.a)),,all)
	packaging/install.sh
