// A scripted PJRT library. It logs its calls and computes nothing.
//
// Each copy is scripted as it is compiled, so that several can serve one process:
//   LOG             the file to append calls to
//   PLATFORM        the platform's name
//   DEVICES         how many devices it has; those from LOCAL_DEVICES on are another process's
//   MAJOR, MINOR    its version
//   TABLE_END       the first entry that its table is too short to hold
//   GROWTH          bytes that a later version has added to the table and to argument structs
//   BARE            optional entries are null (1) or unimplemented (2)
//   ON_CREATE       a statement to run as a client is made
//   UNKNOWN_OPTION  an option of the client that it refuses
//   UNKNOWN_FLAG    a compiler flag that it refuses
//   ON_EXECUTE      a statement to run in each execution, which sees `count` and `event`
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pjrt_c_api.h"

#ifndef PLATFORM
#define PLATFORM "cuda"
#endif
#ifndef DEVICES
#define DEVICES 2
#endif
#ifndef LOCAL_DEVICES
#define LOCAL_DEVICES DEVICES
#endif
#ifndef MAJOR
#define MAJOR 0
#endif
#ifndef MINOR
#define MINOR PJRT_API_MINOR
#endif
#ifndef GROWTH
#define GROWTH 0
#endif
#ifndef BARE
#define BARE 0
#endif
#ifndef ON_CREATE
#define ON_CREATE
#endif
#ifndef ON_EXECUTE
#define ON_EXECUTE
#endif

struct PJRT_Error { int code; const char *message; };
struct PJRT_Client { int unused; };
struct PJRT_Device { int id; };
struct PJRT_Buffer { int unused; };
struct PJRT_LoadedExecutable { int unused; };
struct PJRT_Event {
    PJRT_Error *error;
    // The work doesn't end until this file exists.
    const char *held_until;
    PJRT_Event_OnReadyCallback callback;
    void *user_arg;
};

static PJRT_Device devices[DEVICES + 1];
static PJRT_Device *device_list[DEVICES + 1];

static void note(const char *format, ...) {
    FILE *log = fopen(LOG, "a");
    va_list values;
    va_start(values, format);
    vfprintf(log, format, values);
    va_end(values);
    fclose(log);
}

__attribute__((constructor)) static void loaded(void) {
    const char *level = getenv("TF_CPP_MIN_LOG_LEVEL");
    note("loaded, log level %s\n", level ? level : "unset");
}

static PJRT_Error *fail(int code, const char *message) {
    PJRT_Error *error = malloc(sizeof *error);
    *error = (PJRT_Error){code, message};
    return error;
}

#define ENTRY(name) static PJRT_Error *name##_(PJRT_##name##_Args *args)
#define TEXT(field, value) (args->field = value, args->field##_size = strlen(value), NULL)

// As a later library does, wants the fields that it has added, and reads zero as their default.
static PJRT_Error *check_grown(const void *args, size_t known) {
    if (*(const size_t *)args < known + GROWTH) return fail(3, "Unexpected PJRT_Args size");
    for (size_t at = known; at < known + GROWTH; at++)
        if (((const char *)args)[at]) abort();
    return NULL;
}

static void Error_Destroy_(PJRT_Error_Destroy_Args *args) { free(args->error); }
static void Error_Message_(PJRT_Error_Message_Args *args) { (void)TEXT(message, args->error->message); }
ENTRY(Error_GetCode) { return args->code = args->error->code, NULL; }

static void await_release(PJRT_Event *event) {
    while (event->held_until && access(event->held_until, F_OK) != 0) usleep(1000);
}

static void *finish(void *held) {
    PJRT_Event *event = held;
    await_release(event);
    event->callback(event->error, event->user_arg);
    return NULL;
}

ENTRY(Event_Destroy) { return free(args->event), NULL; }
ENTRY(Event_Await) { return await_release(args->event), args->event->error; }
ENTRY(Event_OnReady) {
    args->event->callback = args->callback;
    args->event->user_arg = args->user_arg;
    pthread_t thread;
    pthread_create(&thread, NULL, finish, args->event);
    pthread_detach(thread);
    return NULL;
}

ENTRY(Client_Create) {
    PJRT_Error *error = check_grown(args, PJRT_Client_Create_Args_STRUCT_SIZE);
    if (error) return error;
    ON_CREATE;
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    if (mask && !*mask) return fail(9, "No visible GPU devices.");
#ifdef UNKNOWN_OPTION
    for (size_t at = 0; at < args->num_options; at++)
        if (!strncmp(args->create_options[at].name, UNKNOWN_OPTION, strlen(UNKNOWN_OPTION)))
            return fail(3, "Unexpected option name passed to PJRT_Client_Create: " UNKNOWN_OPTION);
#endif
#ifdef FLOAT_OPTIONS
    for (size_t at = 0; at < args->num_options; at++) {
        const PJRT_NamedValue *option = &args->create_options[at];
        if (strncmp(option->name, FLOAT_OPTIONS, strlen(FLOAT_OPTIONS))) continue;
        if (option->type == PJRT_NamedValue_kFloat) continue;
        static char message[128];
        snprintf(message, sizeof message, "Option with name %.*s has another type", (int)option->name_size, option->name);
        return fail(3, message);
    }
#endif
    note("client");
    for (size_t at = 0; at < args->num_options; at++) {
        const PJRT_NamedValue *option = &args->create_options[at];
        if (option->struct_size != PJRT_NamedValue_STRUCT_SIZE) abort();
        note(" %.*s", (int)option->name_size, option->name);
        if (option->type == PJRT_NamedValue_kBool) note("=%d", option->bool_value);
    }
    note("\n");
    return args->client = malloc(sizeof(PJRT_Client)), NULL;
}

ENTRY(Client_Destroy) { return note("client destroyed\n"), free(args->client), NULL; }
ENTRY(Client_PlatformName) { return TEXT(platform_name, PLATFORM); }
ENTRY(Client_Devices) {
    for (int id = 0; id < DEVICES; id++) {
        devices[id].id = id;
        device_list[id] = &devices[id];
    }
    return args->devices = device_list, args->num_devices = DEVICES, NULL;
}

ENTRY(Device_GetDescription) { return args->device_description = (void *)args->device, NULL; }
ENTRY(Device_IsAddressable) { return args->is_addressable = args->device->id < LOCAL_DEVICES, NULL; }
// In reverse, so that a position can't pass for a hardware id.
ENTRY(Device_LocalHardwareId) { return args->local_hardware_id = DEVICES - 1 - args->device->id, NULL; }
ENTRY(Device_MemoryStats) {
    args->bytes_in_use = 1000;
    args->bytes_limit = 1 << 30;
    args->bytes_limit_is_set = true;
    args->num_allocs = 77;
    args->num_allocs_is_set = false;
    return NULL;
}

ENTRY(DeviceDescription_Id) { return args->id = 10 + ((PJRT_Device *)args->device_description)->id, NULL; }
ENTRY(DeviceDescription_Kind) { return TEXT(device_kind, "Stand-in 100"); }
ENTRY(DeviceDescription_Attributes) {
    static const int64_t coords[] = {1, 2, 3};
    static const PJRT_NamedValue attributes[] = {
        {.name = "compute_capability", .name_size = 18, .type = PJRT_NamedValue_kString,
         .string_value = "9.0", .value_size = 3},
        {.name = "coords", .name_size = 6, .type = PJRT_NamedValue_kInt64List,
         .int64_array_value = coords, .value_size = 3},
    };
    return args->attributes = attributes, args->num_attributes = 2, NULL;
}

ENTRY(Client_Compile) {
#ifdef UNKNOWN_FLAG
    if (memmem(args->compile_options, args->compile_options_size, UNKNOWN_FLAG, strlen(UNKNOWN_FLAG)))
        return note("flag refused\n"), fail(3, "No such compile option: '" UNKNOWN_FLAG "'");
#endif
    int untuned = !!memmem(args->compile_options, args->compile_options_size, "autotune_level", 14);
    note("compiled, %s\n", untuned ? "untuned" : "tuned");
    return args->executable = malloc(sizeof(PJRT_LoadedExecutable)), NULL;
}

ENTRY(LoadedExecutable_Destroy) { return note("executable destroyed\n"), free(args->executable), NULL; }
// Every module is taken to have one result.
ENTRY(LoadedExecutable_Execute) {
    static int count;
    PJRT_Error *error = check_grown(args->options, PJRT_ExecuteOptions_STRUCT_SIZE);
    if (error) return error;
    PJRT_Event event = {0};
    count++;
    ON_EXECUTE;
    note("executed on %d\n", args->execute_device->id);
    args->output_lists[0][0] = malloc(sizeof(PJRT_Buffer));
    args->device_complete_events[0] = memcpy(malloc(sizeof event), &event, sizeof event);
    return NULL;
}

ENTRY(Client_BufferFromHostBuffer) {
    note("uploaded\n");
    args->done_with_host_buffer = calloc(1, sizeof(PJRT_Event));
    return args->buffer = malloc(sizeof(PJRT_Buffer)), NULL;
}

ENTRY(Buffer_Destroy) { return free(args->buffer), NULL; }
ENTRY(Buffer_ToHostBuffer) { return args->event = calloc(1, sizeof(PJRT_Event)), NULL; }

static PJRT_Error *unimplemented(void *args) { return fail(12, "not implemented"); }

const PJRT_Api *GetPjrtApi(void) {
    static struct { PJRT_Api api; char later_entries[GROWTH + 1]; } table;
    PJRT_Api *api = &table.api;
    api->struct_size = sizeof *api + GROWTH;
    api->pjrt_api_version.major_version = MAJOR;
    api->pjrt_api_version.minor_version = MINOR;
#define NEEDED(name) api->PJRT_##name = name##_
#define OPTIONAL(name) \
    api->PJRT_##name = BARE == 1 ? NULL : BARE == 2 ? (PJRT_##name *)unimplemented : name##_
    NEEDED(Error_Destroy);
    NEEDED(Error_Message);
    NEEDED(Error_GetCode);
    NEEDED(Event_Destroy);
    NEEDED(Event_Await);
    NEEDED(Client_Create);
    NEEDED(Client_Devices);
    NEEDED(Client_Compile);
    NEEDED(Client_BufferFromHostBuffer);
    NEEDED(LoadedExecutable_Execute);
    NEEDED(Buffer_Destroy);
    NEEDED(Buffer_ToHostBuffer);
    OPTIONAL(Event_OnReady);
    OPTIONAL(Client_Destroy);
    OPTIONAL(Client_PlatformName);
    OPTIONAL(Device_GetDescription);
    OPTIONAL(Device_IsAddressable);
    OPTIONAL(Device_LocalHardwareId);
    OPTIONAL(Device_MemoryStats);
    OPTIONAL(DeviceDescription_Id);
    OPTIONAL(DeviceDescription_Kind);
    OPTIONAL(DeviceDescription_Attributes);
    OPTIONAL(LoadedExecutable_Destroy);
#ifdef TABLE_END
    // What follows a short table is not entries, and calling it crashes.
    api->struct_size = offsetof(PJRT_Api, TABLE_END);
    memset((char *)api + api->struct_size, 0x55, sizeof *api - api->struct_size);
#endif
    return api;
}
