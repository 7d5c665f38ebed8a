/* Prints the report of a registry whose options are the arguments, after leaving for `/`. */
#include <stdio.h>
#include <unistd.h>

#include <registry_host.h>

int main(int argc, char **argv) {
    rh_registry *registry;
    char *report;
    if (argc < 1 || chdir("/")) return 2;
    if (rh_registry_new((const char *const *)argv + 1, &registry)) return 1;
    if (rh_registry_report(registry, &report)) return 1;
    puts(report);
    rh_string_free(report);
    rh_registry_free(registry);
    return 0;
}
