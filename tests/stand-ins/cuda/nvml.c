// A stand-in for libnvidia-ml.so.1: see script.h. It counts the cards in the reverse of CUDA's
// order, and like the real one it ignores CUDA_VISIBLE_DEVICES.
#include "script.h"

// A handle is 256 * (card + 1) + slice.
typedef size_t device_t;
#define CARD ((int)(device / 256) - 1)
#define SLICE ((int)(device % 256))
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

int nvmlInit_v2(void) {
    SCRIPTED("");
    return 0;
}

int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "580.65.06");
    return 0;
}

// Process 7777 is an MPS server.
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size) {
    snprintf(text, size, pid == 7777 ? "nvidia-cuda-mps-server" : "python3");
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("nvml_gpus", setting("gpus", 1));
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device) {
    int card = setting("nvml_gpus", setting("gpus", 1)) - 1 - index;
    *device = 256 * (card + 1);
    return card_setting(card, "nvml_error", 0);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, device_t *device) {
    char own[64];
    for (int card = 0; card < setting("gpus", 1); card++)
        for (int slice = 0; slice <= card_setting(card, "slices", 0); slice++) {
            write_uuid(own, sizeof own, card, slice);
            *device = 256 * (card + 1) + slice;
            if (!strcmp(uuid, own)) return card_setting(card, "nvml_error", 0);
        }
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(device_t device, char *text, unsigned size) {
    write_uuid(text, size, CARD, SLICE);
    return 0;
}

int nvmlDeviceGetName(device_t device, char *text, unsigned size) {
    snprintf(text, size, "Stand-in GPU");
    return 0;
}

int nvmlDeviceGetPciInfo_v3(device_t device, struct pci *pci) {
    *pci = (struct pci){.bus = CARD + 1, .id = 0x233010de};
    snprintf(pci->text, sizeof pci->text, "00000000:%02X:00.0", CARD + 1);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(device_t device, int *major, int *minor) {
    *major = card_setting(CARD, "sm", 90) / 10;
    *minor = card_setting(CARD, "sm", 90) % 10;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(device_t device, struct memory *memory) {
    memory->total = (SLICE ? 10 : 80) * GIB;
    memory->free = (SLICE ? SLICE : 70 + CARD) * GIB;
    memory->used = memory->total - memory->free;
    return card_setting(CARD, "integrated", 0) ? NOT_SUPPORTED : 0;
}

// The first version has the total, the free and the used bytes.
int nvmlDeviceGetMemoryInfo(device_t device, unsigned long long *figures) {
    figures[0] = 80 * GIB;
    figures[1] = (60 + CARD) * GIB;
    figures[2] = figures[0] - figures[1];
    return card_setting(CARD, "integrated", 0) ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetTotalEccErrors(device_t device, int type, int counter, unsigned long long *count) {
    // Corrected errors, and those of earlier boots, are no cause for a warning.
    *count = type == 1 && counter == 0 ? card_setting(CARD, "ecc", 0) : 99;
    return 0;
}

int nvmlDeviceGetRemappedRows(device_t device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 1;
    *pending = card_setting(CARD, "remap_pending", 0);
    *failed = card_setting(CARD, "remap_failed", 0);
    return card_setting(CARD, "sm", 90) < 80 ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetRetiredPagesPendingStatus(device_t device, int *pending) {
    *pending = card_setting(CARD, "remap_pending", 0);
    return 0;
}

int nvmlDeviceGetComputeMode(device_t device, int *mode) {
    *mode = card_setting(CARD, "mode", 0);
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device_t device, unsigned *count, struct process *list) {
    unsigned room = *count, pid = card_setting(CARD, "holder", 0);
    *count = pid != 0;
    if (*count > room) return INSUFFICIENT_SIZE;
    if (pid) *list = (struct process){.pid = pid};
    return 0;
}

int nvmlDeviceGetMigMode(device_t device, unsigned *current, unsigned *pending) {
    *current = *pending = card_setting(CARD, "slices", 0) != 0;
    return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(device_t device, unsigned *count) {
    *count = 7;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device_t device, unsigned index, device_t *slice) {
    *slice = device + index + 1;
    return index < card_setting(CARD, "slices", 0) ? 0 : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(device_t device, unsigned *rates) {
    rates[0] = 25;
    rates[1] = 5;
    return 0;
}

int nvmlDeviceGetTemperature(device_t device, int sensor, unsigned *celsius) {
    *celsius = 41;
    return 0;
}

int nvmlDeviceGetPowerUsage(device_t device, unsigned *milliwatts) {
    SCRIPTED("");
    *milliwatts = 123500;
    return 0;
}

int nvmlDeviceGetClockInfo(device_t device, int clock, unsigned *megahertz) {
    *megahertz = clock == 1 ? 1980 : clock == 2 ? 3200 : 1;
    return 0;
}

int nvmlDeviceGetPcieThroughput(device_t device, int counter, unsigned *kibibytes) {
    *kibibytes = counter == 1 ? 3 : 2;
    return 0;
}
