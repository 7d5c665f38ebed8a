/* A Vulkan driver for tests: it computes with lavapipe and reports what it was compiled to report.
 *
 *   LAVAPIPE, FOLDER    lavapipe's library, and the folder of the files below (both required)
 *   NAME, VENDOR, TYPE  the device's name, PCI vendor id and VkPhysicalDeviceType
 *   UUID, BUS           its UUID as 32 hex digits, and its PCI address as 0000:BUS:00.0
 *   HEAP, BUDGET        its memory in bytes, and how much can be allocated
 *   NONCONFORMANT       if defined, its conformance version is 0
 *   ON_ENUMERATE        a statement to run when devices are listed, such as abort()
 *
 * It appends its calls to FOLDER/calls. While FOLDER/stalled exists no work finishes, and once
 * FOLDER/lost exists the device is lost.
 *
 * It declares the few Vulkan structs that it touches, so that it needs no headers.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NAME
#define NAME "Stand-in GPU"
#endif
#ifndef VENDOR
#define VENDOR 0x1002
#endif
#ifndef TYPE
#define TYPE 2
#endif
#ifndef UUID
#define UUID "00000000000000000000000000000000"
#endif
#ifndef BUS
#define BUS 0
#endif
#ifndef HEAP
#define HEAP (8ull << 30)
#endif
#ifndef BUDGET
#define BUDGET (6ull << 30)
#endif
#ifndef ON_ENUMERATE
#define ON_ENUMERATE
#endif

enum { SUCCESS = 0, TIMEOUT = 2, INCOMPLETE = 5, OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };
enum { ID_PROPERTIES = 1000071004, PCI_PROPERTIES = 1000212000, BUDGET_PROPERTIES = 1000237000 };
enum { DRIVER_PROPERTIES = 1000196000 };
enum { MAX_EXTENSIONS = 512, MAX_ALLOCATIONS = 4096 };

typedef struct Link { uint32_t type; struct Link *next; } Link;
typedef struct { uint32_t api, driver, vendor, device, type; char name[256]; } Properties;
typedef struct { Link link; Properties properties; } Properties2;
typedef struct { Link link; uint8_t uuid[16]; } IdProperties;
typedef struct { Link link; uint32_t domain, bus, device, function; } PciProperties;
typedef struct { Link link; uint32_t id; char name[256], info[256]; uint8_t conformance[4]; } Driver;
typedef struct { Link link; uint64_t budget[16], usage[16]; } BudgetProperties;
typedef struct { uint64_t size; uint32_t flags; } Heap;
typedef struct { uint32_t type_count, types[32][2], heap_count; Heap heaps[16]; } Memory;
typedef struct { Link link; Memory memory; } Memory2;
typedef struct { char name[256]; uint32_t version; } Extension;
typedef struct { Link link; uint64_t size; } AllocateInfo;
typedef struct {
    Link link;
    uint32_t flags, queue_count;
    const void *queues;
    uint32_t layer_count;
    const void *layers;
    uint32_t extension_count;
    const char **extensions;
    const void *features;
} DeviceInfo;
typedef void *(*Lookup)(void *, const char *);

static const char *const added[] = {"VK_EXT_memory_budget", "VK_EXT_pci_bus_info"};
enum { ADDED = sizeof added / sizeof *added };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { uint64_t handle, size; } allocations[MAX_ALLOCATIONS];
static uint64_t allocated;

static void record(const char *call) {
    FILE *calls = fopen(FOLDER "/calls", "a");
    if (!calls) abort();
    fprintf(calls, "%s\n", call);
    fclose(calls);
}

static int is_lost(void) { return access(FOLDER "/lost", F_OK) == 0; }
static int is_stalled(void) { return access(FOLDER "/stalled", F_OK) == 0; }

static int is_added(const char *name) {
    for (int i = 0; i < ADDED; i++)
        if (!strcmp(name, added[i])) return 1;
    return 0;
}

/* Defines our version of a function, and the pointer to lavapipe's. */
#define WRAP(result, name, ...) \
    static result (*real_##name)(__VA_ARGS__); \
    static result name(__VA_ARGS__)

WRAP(int, EnumeratePhysicalDevices, void *instance, uint32_t *count, void **devices) {
    ON_ENUMERATE;
    return real_EnumeratePhysicalDevices(instance, count, devices);
}

static void disguise(Properties *properties) {
    properties->vendor = VENDOR;
    properties->device = 0x1234;
    properties->type = TYPE;
    snprintf(properties->name, sizeof properties->name, "%s", NAME);
}

WRAP(void, GetPhysicalDeviceProperties, void *device, Properties *out) {
    real_GetPhysicalDeviceProperties(device, out);
    disguise(out);
}

WRAP(void, GetPhysicalDeviceProperties2, void *device, Properties2 *out) {
    real_GetPhysicalDeviceProperties2(device, out);
    disguise(&out->properties);
    for (Link *link = out->link.next; link; link = link->next) {
        if (link->type == PCI_PROPERTIES) *(PciProperties *)link = (PciProperties){*link, 0, BUS, 0, 0};
#ifdef NONCONFORMANT
        if (link->type == DRIVER_PROPERTIES) memset(((Driver *)link)->conformance, 0, 4);
#endif
        if (link->type != ID_PROPERTIES) continue;
        for (int i = 0; i < 16; i++) sscanf(&UUID[2 * i], "%2hhx", &((IdProperties *)link)->uuid[i]);
    }
}

WRAP(void, GetPhysicalDeviceMemoryProperties2, void *device, Memory2 *out) {
    real_GetPhysicalDeviceMemoryProperties2(device, out);
    out->memory.heaps[0].size = HEAP;
    pthread_mutex_lock(&lock);
    for (Link *link = out->link.next; link; link = link->next)
        if (link->type == BUDGET_PROPERTIES)
            *(BudgetProperties *)link = (BudgetProperties){*link, {BUDGET}, {allocated}};
    pthread_mutex_unlock(&lock);
}

WRAP(int, EnumerateDeviceExtensionProperties, void *device, const char *layer, uint32_t *count,
     Extension *out) {
    Extension all[MAX_EXTENSIONS];
    uint32_t found = MAX_EXTENSIONS - ADDED, total = 0;
    int result = real_EnumerateDeviceExtensionProperties(device, layer, &found, all);
    if (result != SUCCESS) return result;
    for (uint32_t i = 0; i < found; i++)
        if (!is_added(all[i].name)) all[total++] = all[i];
    for (int i = 0; i < ADDED; i++) {
        strcpy(all[total].name, added[i]);
        all[total++].version = 1;
    }
    if (!out || *count > total) *count = total;
    if (out) memcpy(out, all, *count * sizeof *out);
    return *count < total ? INCOMPLETE : SUCCESS;
}

WRAP(int, CreateDevice, void *device, const DeviceInfo *info, const void *allocator, void **out) {
    record("create-device");
    const char *kept[MAX_EXTENSIONS];
    DeviceInfo plain = *info;
    plain.extensions = kept;
    plain.extension_count = 0;
    for (uint32_t i = 0; i < info->extension_count; i++)
        if (!is_added(info->extensions[i])) kept[plain.extension_count++] = info->extensions[i];
    return real_CreateDevice(device, &plain, allocator, out);
}

static int slot_of(uint64_t handle) {
    for (int i = 0; i < MAX_ALLOCATIONS; i++)
        if (allocations[i].handle == handle) return i;
    abort();
}

WRAP(int, AllocateMemory, void *device, const AllocateInfo *info, const void *allocator,
     uint64_t *out) {
    pthread_mutex_lock(&lock);
    int result = OUT_OF_DEVICE_MEMORY;
    if (allocated + info->size <= BUDGET) result = real_AllocateMemory(device, info, allocator, out);
    if (result == SUCCESS) {
        int slot = slot_of(0);
        allocations[slot].handle = *out;
        allocations[slot].size = info->size;
        allocated += info->size;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

WRAP(void, FreeMemory, void *device, uint64_t memory, const void *allocator) {
    pthread_mutex_lock(&lock);
    int slot = slot_of(memory);
    allocated -= allocations[slot].size;
    allocations[slot].handle = allocations[slot].size = 0;
    real_FreeMemory(device, memory, allocator);
    pthread_mutex_unlock(&lock);
}

WRAP(int, QueueSubmit, void *queue, uint32_t count, const void *submits, uint64_t fence) {
    record("submit");
    return is_lost() ? DEVICE_LOST : real_QueueSubmit(queue, count, submits, fence);
}

WRAP(int, WaitSemaphores, void *device, const void *info, uint64_t nanoseconds) {
    record("wait");
    for (uint64_t waited = 0; is_stalled() && !is_lost(); waited += 1000000) {
        if (waited >= nanoseconds) return TIMEOUT;
        usleep(1000);
    }
    return is_lost() ? DEVICE_LOST : real_WaitSemaphores(device, info, nanoseconds);
}

WRAP(int, GetSemaphoreCounterValue, void *device, uint64_t semaphore, uint64_t *value) {
    if (is_lost()) return DEVICE_LOST;
    int result = real_GetSemaphoreCounterValue(device, semaphore, value);
    if (is_stalled()) *value = 0;
    return result;
}

static void *wrapped(const char *name, void *real);

WRAP(void *, GetDeviceProcAddr, void *device, const char *name) {
    return wrapped(name, real_GetDeviceProcAddr(device, name));
}

static void *wrapped(const char *name, void *real) {
#define OFFER(function) \
    if (real && (!strcmp(name, "vk" #function) || !strcmp(name, "vk" #function "KHR"))) { \
        real_##function = real; \
        return function; \
    }
    OFFER(EnumeratePhysicalDevices)
    OFFER(GetPhysicalDeviceProperties)
    OFFER(GetPhysicalDeviceProperties2)
    OFFER(GetPhysicalDeviceMemoryProperties2)
    OFFER(EnumerateDeviceExtensionProperties)
    OFFER(CreateDevice)
    OFFER(AllocateMemory)
    OFFER(FreeMemory)
    OFFER(QueueSubmit)
    OFFER(WaitSemaphores)
    OFFER(GetSemaphoreCounterValue)
    OFFER(GetDeviceProcAddr)
    return real;
}

static void *from_lavapipe(const char *name) {
    void *library = dlopen(LAVAPIPE, RTLD_NOW);
    if (!library) abort();
    return dlsym(library, name);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    int (*negotiate)(uint32_t *) = from_lavapipe(__func__);
    return negotiate(version);
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    if (!strncmp(name, "vk_icd", 6)) return NULL;
    return wrapped(name, ((Lookup)from_lavapipe(__func__))(instance, name));
}
