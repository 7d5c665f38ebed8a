/* Uses the device that its argument names, forks, and uses it again on both sides. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <registry_host.h>

#define CHECK(condition)                                                          \
    if (!(condition)) {                                                           \
        fprintf(stderr, "line %d: %s\n", __LINE__, rh_last_error_message());      \
        exit(1);                                                                  \
    }

static void computes(const rh_device *device) {
    float values[2] = {-1, 2};
    size_t shape[1] = {2};
    rh_tensor *x, *y;
    CHECK(!rh_tensor_upload(device, RH_DTYPE_F32, shape, 1, values, sizeof values, &x));
    CHECK(!rh_run(device, "relu", &x, 1, NULL, &y, 1));
    CHECK(!rh_tensor_download(y, values, sizeof values) && values[0] == 0 && values[1] == 2);
    rh_tensor_free(x);
    rh_tensor_free(y);
}

int main(int argc, char **argv) {
    rh_registry *registry;
    rh_device *device;
    int status;
    CHECK(argc == 2 && !rh_registry_new(NULL, &registry));
    CHECK(!rh_device_open(registry, argv[1], NULL, &device));
    computes(device);
    pid_t child = fork();
    if (!child) {
        alarm(120);
        CHECK(rh_device_wait(device) == RH_ERROR_DEVICE_LOST);
        CHECK(strstr(rh_last_error_message(), "forked"));
        rh_device_free(device);
        CHECK(!rh_device_open(registry, argv[1], NULL, &device));
    } else {
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    computes(device);
    rh_device_free(device);
    rh_registry_free(registry);
    return 0;
}
