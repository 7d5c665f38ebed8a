/* Loads and runs a model and a file of weights through the C API, and makes the mistakes that a caller could. */

#include <assert.h>
#include <registry_host.h>
#include <stdio.h>
#include <string.h>

/* y = Relu(x), for x of f32[n]. */
static const unsigned char MODEL[] = {
    0x08, 0x0a, 0x3a, 0x3a, 0x0a, 0x0e, 0x0a, 0x01, 0x78, 0x12, 0x01, 0x79, 0x22, 0x04, 0x52, 0x65,
    0x6c, 0x75, 0x3a, 0x00, 0x12, 0x04, 0x6d, 0x61, 0x69, 0x6e, 0x5a, 0x10, 0x0a, 0x01, 0x78, 0x12,
    0x0b, 0x0a, 0x09, 0x08, 0x01, 0x12, 0x05, 0x0a, 0x03, 0x12, 0x01, 0x6e, 0x62, 0x10, 0x0a, 0x01,
    0x79, 0x12, 0x0b, 0x0a, 0x09, 0x08, 0x01, 0x12, 0x05, 0x0a, 0x03, 0x12, 0x01, 0x6e, 0x42, 0x04,
    0x0a, 0x00, 0x10, 0x15};

static void load_weights(const rh_device *device) {
    static const char header[] = "{\"w\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]}}";
    const uint64_t length = sizeof header - 1;
    float values[2] = {3, -4}, found[2];
    FILE *file = fopen("w.safetensors", "wb");
    assert(fwrite(&length, 8, 1, file) && fputs(header, file) >= 0 && fwrite(values, 8, 1, file));
    assert(fclose(file) == 0);

    rh_weights *weights;
    rh_tensor *w;
    const char *const *names;
    size_t count;
    assert(rh_weights_load(device, "absent.npz", &weights) == RH_ERROR_ARGUMENT && weights == NULL);
    assert(rh_weights_load(device, "w.safetensors", &weights) == RH_OK);
    assert(rh_weights_names(weights, &names, &count) == RH_OK && count == 1 && !strcmp(*names, "w"));
    assert(rh_weights_get(weights, "v", &w) == RH_ERROR_ARGUMENT && w == NULL);
    assert(rh_weights_get(weights, "w", &w) == RH_OK);
    rh_weights_free(weights);
    assert(rh_tensor_download(w, found, sizeof found) == RH_OK && !memcmp(found, values, sizeof found));
    rh_tensor_free(w);
}

/* The npu runs only matmul. `x` is [-1, 2], on `cpu`. */
static void fall_back(const rh_registry *registry, const rh_device *cpu, rh_tensor *x) {
    rh_device *npu;
    rh_model *model;
    rh_tensor *y;
    char *text;
    float found[2];
    assert(rh_device_open(registry, "npu", NULL, &npu) == RH_OK);
    assert(rh_model_from_bytes(npu, MODEL, sizeof MODEL, &model) == RH_ERROR_UNSUPPORTED);
    assert(strstr(rh_last_error_message(), "Relu node `y`"));
    assert(rh_model_from_bytes_with_fallback(npu, cpu, MODEL, sizeof MODEL, &model) == RH_OK);
    assert(rh_model_explain(model, &x, 1, &text) == RH_OK);
    assert(strstr(text, "step 0 runs on cpu:0\n  Relu node `y`: npu:0 can't run `relu`"));
    assert(rh_model_run(model, &x, 1, &y, 1) == RH_OK);
    assert(rh_tensor_download(y, found, sizeof found) == RH_OK && found[0] == 0 && found[1] == 2);
    rh_string_free(text);
    rh_tensor_free(y);
    rh_model_free(model);
    rh_device_free(npu);
}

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

    fall_back(registry, device, x);
    load_weights(device);

    rh_tensor_free(outputs[0]);
    rh_tensor_free(x);
    rh_device_free(device);
    rh_registry_free(registry);
    return 0;
}
