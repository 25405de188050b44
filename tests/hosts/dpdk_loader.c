/* Has no DPDK, but loads the plugin in PLUGIN that has, and keeps that plugin's symbols to itself. */
#include <dlfcn.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW | RTLD_LOCAL);
    int (*start)(int, char **) = plugin ? dlsym(plugin, "start") : NULL;
    return start ? start(argc, argv) : EXIT_FAILURE;
}
