// A library that `profiled.c` loads late, whose time is in a C++ function.

namespace flows {
template <typename Key> struct Table {
    __attribute__((noipa)) static void search(Key key)
    {
        for (int link = 0; link < 5000; link++) {
            key *= key;
            __asm__ volatile("" : "+r"(key));
        }
    }
};
}

extern "C" void plugin_work() { flows::Table<unsigned long>::search(3); }
