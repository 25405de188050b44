# make -C ffi/vpp VPP_PREFIX=DIR builds target/vpp/perfmon_rs_plugin.so against the VPP in DIR.

VPP_PREFIX ?= /usr
CARGO ?= cargo
CFLAGS ?= -O2 -g
export VPP_PREFIX

sources := attach.c barrier.c callbacks.c cli.c dispatch.c errors.c heap.c interfaces.c looks.c nodes.c plugin.c queues.c rounds.c wrapper.c
wrapped := malloc calloc posix_memalign realloc free
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)

.ONESHELL:
.SHELLFLAGS := -ec
.SILENT:

# Always linked anew, since the same files may be built against another VPP. The rename leaves a
# running VPP's copy whole.
.PHONY: plugin
plugin:
	cd ../..
	target=$${CARGO_TARGET_DIR:-target}
	if [ ! -f "$$VPP_PREFIX/include/vlib/vlib.h" ]; then
	    echo "$$VPP_PREFIX/include/vlib/vlib.h is missing: install vpp-dev, or give VPP_PREFIX the full path of an installed VPP" >&2
	    exit 1
	fi
	$(CARGO) build --release
	mkdir -p "$$target/vpp"
	$(CC) -Wall -Wextra -Werror=implicit-function-declaration $(CPPFLAGS) $(CFLAGS) \
	    -D_GNU_SOURCE -DPLUGIN_VERSION='"$(version)"' -Iffi/include -isystem "$$VPP_PREFIX/include" \
	    -fPIC -fvisibility=hidden -shared $(addprefix ffi/vpp/,$(sources)) "$$target/release/libperfmon.a" \
	    $(wrapped:%=-Wl,--wrap=%) \
	    -Wl,--version-script=ffi/vpp/exports.map,--gc-sections $(LDFLAGS) -pthread -ldl -lm \
	    -o "$$target/vpp/linking.$$$$"
	mv "$$target/vpp/linking.$$$$" "$$target/vpp/perfmon_rs_plugin.so"
	echo "built $$target/vpp/perfmon_rs_plugin.so"
