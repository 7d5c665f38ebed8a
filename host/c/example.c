/* Lists what can compute, and runs softmax(x @ x) on a device.
 *
 *     cc example.c $(pkg-config --cflags --libs registry-host) -o example
 *     ./example [SELECTOR]
 */
#include <stdio.h>

#include <registry_host.h>

int main(int argc, char **argv) {
    const char *selector = argc > 1 ? argv[1] : "auto", *id;
    const size_t shape[] = {2, 2};
    const float values[] = {0.5f, -1.0f, 0.25f, 1.5f};
    float result[4];
    char *report = NULL;
    rh_registry *registry = NULL;
    rh_device *device = NULL;
    rh_attrs *attrs = NULL;
    rh_tensor *x = NULL, *product = NULL, *y = NULL;

    /* Each call gives RH_OK, which is 0, so the first that fails ends the chain. */
    bool failed =
        rh_registry_new(NULL, &registry) ||
        rh_registry_report(registry, &report) ||
        rh_device_open(registry, selector, NULL, &device) ||
        rh_device_id(device, &id) ||
        rh_tensor_upload(device, RH_DTYPE_F32, shape, 2, values, sizeof values, &x) ||
        rh_run(device, "matmul", (rh_tensor *[]){x, x}, 2, NULL, &product, 1) ||
        rh_attrs_new(&attrs) ||
        rh_attrs_set_int(attrs, "axis", 0) ||
        rh_run(device, "softmax", &product, 1, attrs, &y, 1) ||
        rh_tensor_download(y, result, sizeof result);

    if (failed) {
        fprintf(stderr, "error: %s\n", rh_last_error_message());
        if (rh_last_error_reason()) fprintf(stderr, "%s\n", rh_last_error_reason());
    } else {
        printf("%s\n", report);
        printf("%s %f %f %f %f\n", id, result[0], result[1], result[2], result[3]);
    }

    rh_tensor_free(x);
    rh_tensor_free(product);
    rh_tensor_free(y);
    rh_attrs_free(attrs);
    rh_device_free(device);
    rh_string_free(report);
    rh_registry_free(registry);
    return failed;
}
