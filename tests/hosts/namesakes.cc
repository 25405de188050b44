// A library for `profiled.c` whose functions have the same names. It is built twice over, with
// SECOND set for the second time, and each pair of functions costs 3 : 1.
//
// With MOVE it moves its own code to anonymous memory, as hosts do for huge pages.

#include <cstring>
#include <sys/mman.h>

#define WORK(links)                            \
    for (int link = 0; link < links; link++) { \
        chain *= chain;                        \
        __asm__ volatile("" : "+r"(chain));    \
    }

extern "C" {
void second_work();
int tiny(int);

#ifdef SECOND
__attribute__((noipa)) static void lookup(long chain) { WORK(10000) }
void second_work() { lookup(3); }
int tiny(int number) { return number; }
#else
__attribute__((noipa)) static void lookup(long chain) { WORK(30000) }
#endif
}

#ifndef SECOND
namespace {
struct Nat {
    __attribute__((noipa)) void process(long chain) { WORK(30000) }
    __attribute__((always_inline)) void check(long chain) { WORK(30000) }
};
struct Acl {
    __attribute__((noipa)) void process(long chain) { WORK(10000) }
    __attribute__((always_inline)) void check(long chain) { WORK(10000) }
};
}

extern "C" void plugin_work()
{
    Nat().process(3), Acl().process(3), Nat().check(3), Acl().check(3);
    lookup(3), second_work();
    for (int call = 0; call < 10000; call++)
        tiny(call);
}

#ifdef MOVE
extern "C" char __ehdr_start[], __etext[];

__attribute__((constructor)) static void move_code()
{
    const size_t size = (size_t)(__etext - __ehdr_start + 4095) & -4096ul;
    void *copy = mmap(nullptr, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(memcpy(copy, __ehdr_start, size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, __ehdr_start);
}
#endif
#endif
