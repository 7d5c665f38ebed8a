/* The CUDA driver with nothing on top: a device copy of 2^N floats, a queued launch and a graph
 * node, doing the work of the `registry-host bench` cases of those names. Prints JSON seconds. */

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SMALL = 1024, THREADS = 256, NODES = 256, SAMPLES = 7, BLOCK = 1 << 18 };

#define KERNEL(name, body)                                                              \
    ".visible .entry " name "(.param .u64 out, .param .u64 x, .param .u64 indices) {"   \
    ".reg .u32 i, t; .reg .u64 at, to, from, index; .reg .f32 v;"                       \
    "mov.u32 i, %ctaid.x; mov.u32 t, %tid.x; mad.lo.u32 i, i, 256, t;"                  \
    "mul.wide.u32 at, i, 4; ld.param.u64 to, [out]; add.u64 to, to, at;"                \
    "ld.param.u64 from, [x];" body "st.global.f32 [to], v; ret; }\n"

static const char PTX[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    KERNEL("relu", "add.u64 from, from, at; ld.global.f32 v, [from]; max.f32 v, v, 0f00000000;")
    KERNEL("gather", "ld.param.u64 index, [indices]; add.u64 index, index, at;"
                     "ld.global.u32 i, [index]; mad.wide.u32 from, i, 4, from;"
                     "ld.global.f32 v, [from];");

typedef void *Handle;
typedef uint64_t Address;

static void *library;
static Handle stream, relu, gather, graph;
static Address buffers[2], indices;
static size_t copy_bytes;

static void *symbol(const char *name) {
    void *found = dlsym(library, name);
    if (!found) {
        fprintf(stderr, "the driver has no %s\n", name);
        exit(1);
    }
    return found;
}

/* Calls the driver, looking the function up only the first time. */
#define CU(name, types, ...)                                      \
    do {                                                          \
        static int(*function) types;                              \
        if (!function) function = (int(*) types)symbol(#name);    \
        int code = function(__VA_ARGS__);                         \
        if (code) {                                               \
            fprintf(stderr, #name " failed with %d\n", code);     \
            exit(1);                                              \
        }                                                         \
    } while (0)

static void launch(Handle kernel, int from) {
    void *arguments[] = {&buffers[1 - from], &buffers[from], &indices};
    CU(cuLaunchKernel,
       (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
        void **, void **),
       kernel, SMALL / THREADS, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL);
}

static void copy_step(void) {
    CU(cuMemcpyDtoDAsync_v2, (Address, Address, size_t, Handle), buffers[1], buffers[0], copy_bytes,
       stream);
}

static void launch_step(void) { launch(relu, 0); }

static void graph_step(void) { CU(cuGraphLaunch, (Handle, Handle), graph, stream); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The first sample only warms up. */
static double median(void (*step)(void), int steps) {
    double times[1 + SAMPLES];
    for (int sample = 0; sample <= SAMPLES; sample++) {
        double start = now();
        for (int i = 0; i < steps; i++) step();
        CU(cuStreamSynchronize, (Handle), stream);
        times[sample] = (now() - start) / steps;
    }
    qsort(times + 1, SAMPLES, sizeof *times, ascending);
    return times[1 + SAMPLES / 2];
}

static void upload(Address to, const void *from, size_t bytes) {
    CU(cuMemcpyHtoD_v2, (Address, const void *, size_t), to, from, bytes);
    CU(cuStreamSynchronize, (Handle), NULL);
}

static void make_data(void) {
    static float noise[BLOCK];
    static int reverse[SMALL];
    for (int i = 0; i < BLOCK; i++) noise[i] = 2.0f * rand() / (float)RAND_MAX - 1;
    for (int i = 0; i < SMALL; i++) reverse[i] = SMALL - 1 - i;
    for (int i = 0; i < 2; i++) CU(cuMemAlloc_v2, (Address *, size_t), &buffers[i], copy_bytes);
    CU(cuMemAlloc_v2, (Address *, size_t), &indices, sizeof reverse);
    for (size_t at = 0; at < copy_bytes; at += sizeof noise) upload(buffers[0] + at, noise, sizeof noise);
    upload(indices, reverse, sizeof reverse);
}

static void make_graph(void) {
    Handle captured;
    CU(cuStreamBeginCapture_v2, (Handle, int), stream, 0);
    for (int node = 0; node < NODES; node++) launch(gather, node % 2);
    CU(cuStreamEndCapture, (Handle, Handle *), stream, &captured);
    CU(cuGraphInstantiateWithFlags, (Handle *, Handle, unsigned long long), &graph, captured, 0);
}

int main(int count, char **arguments) {
    int size = count == 2 ? atoi(arguments[1]) : 0;
    if (size < 18 || size > 32) {
        fprintf(stderr, "usage: bare_driver N, from 18 to 32\n");
        return 2;
    }
    copy_bytes = sizeof(float) << size;
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int device;
    Handle context, module;
    CU(cuInit, (unsigned), 0);
    CU(cuDeviceGet, (int *, int), &device, 0);
    CU(cuDevicePrimaryCtxRetain, (Handle *, int), &context, device);
    CU(cuCtxSetCurrent, (Handle), context);
    CU(cuStreamCreate, (Handle *, unsigned), &stream, 1);
    CU(cuModuleLoadData, (Handle *, const void *), &module, PTX);
    CU(cuModuleGetFunction, (Handle *, Handle, const char *), &relu, module, "relu");
    CU(cuModuleGetFunction, (Handle *, Handle, const char *), &gather, module, "gather");
    make_data();
    make_graph();

    printf("{\"copy\": %g, ", median(copy_step, 40));
    printf("\"launch\": %g, ", median(launch_step, 4096));
    printf("\"graph_node\": %g}\n", median(graph_step, 64) / NODES);
    return 0;
}
