/* Loads and runs a model through the C API, and makes the mistakes that a caller could. */

#include <assert.h>
#include <registry_host.h>
#include <string.h>

/* y = Relu(x), for x of f32[n]. */
static const unsigned char MODEL[] = {
    0x08, 0x0a, 0x3a, 0x3a, 0x0a, 0x0e, 0x0a, 0x01, 0x78, 0x12, 0x01, 0x79, 0x22, 0x04, 0x52, 0x65,
    0x6c, 0x75, 0x3a, 0x00, 0x12, 0x04, 0x6d, 0x61, 0x69, 0x6e, 0x5a, 0x10, 0x0a, 0x01, 0x78, 0x12,
    0x0b, 0x0a, 0x09, 0x08, 0x01, 0x12, 0x05, 0x0a, 0x03, 0x12, 0x01, 0x6e, 0x62, 0x10, 0x0a, 0x01,
    0x79, 0x12, 0x0b, 0x0a, 0x09, 0x08, 0x01, 0x12, 0x05, 0x0a, 0x03, 0x12, 0x01, 0x6e, 0x42, 0x04,
    0x0a, 0x00, 0x10, 0x15};

int main(void) {
    rh_registry *registry;
    rh_device *device;
    rh_model *model;
    assert(rh_registry_new(NULL, &registry) == RH_OK);
    assert(rh_device_open(registry, "cpu", NULL, &device) == RH_OK);
    assert(rh_model_open(device, "absent.onnx", &model) == RH_ERROR_ARGUMENT && model == NULL);
    assert(rh_model_from_bytes(device, MODEL, 20, &model) == RH_ERROR_ARGUMENT && model == NULL);
    assert(rh_model_from_bytes(device, MODEL, sizeof MODEL, &model) == RH_OK);

    const char *const *names;
    size_t count;
    char *json;
    assert(rh_model_inputs(model, &names, &count) == RH_OK && count == 1 && !strcmp(*names, "x"));
    assert(rh_model_outputs(model, &names, &count) == RH_OK && count == 1 && !strcmp(*names, "y"));
    assert(rh_model_describe(model, &json) == RH_OK);
    assert(strstr(json, "{\"name\":\"x\",\"dtype\":\"f32\",\"shape\":[\"n\"]}"));
    rh_string_free(json);

    float values[2] = {-1, 2};
    size_t shape = 2;
    rh_tensor *x, *outputs[2];
    assert(rh_tensor_upload(device, RH_DTYPE_F32, &shape, 1, values, sizeof values, &x) == RH_OK);
    assert(rh_model_run(model, NULL, 0, outputs, 2) == RH_ERROR_ARGUMENT);
    assert(strstr(rh_last_error_message(), "`x` is missing"));
    assert(rh_model_run(model, &x, 1, outputs, 0) == RH_ERROR_ARGUMENT);
    assert(rh_model_run(model, &x, 1, outputs, 2) == RH_OK && outputs[1] == NULL);
    rh_model_free(model);
    assert(rh_tensor_download(outputs[0], values, sizeof values) == RH_OK);
    assert(values[0] == 0 && values[1] == 2);

    rh_tensor_free(outputs[0]);
    rh_tensor_free(x);
    rh_device_free(device);
    rh_registry_free(registry);
    return 0;
}
