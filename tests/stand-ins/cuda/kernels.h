// The stand-in's modules, launches and graphs. It reads a kernel's signature from its PTX and logs
// each launch's arguments. No kernel runs.

struct CUfunc_st { char name[128]; size_t sizes[128]; size_t count; int cluster; };
struct CUmod_st { char *ptx; struct CUfunc_st function; };
struct CUgraph_st { size_t nodes; };

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
    char *log = NULL;
    size_t log_bytes = 0;
    for (unsigned at = 0; at < count; at++) {
        if (options[at] == 5) log = values[at];
        if (options[at] == 6) log_bytes = (size_t)values[at];
    }
    if (setting(__func__, 0))
        snprintf(log, log_bytes, "ptxas application ptx input, line 3; error   : scripted refusal");
    IN_CONTEXT("");
    NEEDS_RELAXED_MODE;
    *module = calloc(1, sizeof **module);
    (*module)->ptx = strdup(image);
    return 0;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT("");
    NEEDS_RELAXED_MODE;
    check_idle(__func__);
    free(module->ptx);
    free(module);
    return 0;
}

CUresult cuModuleGetLoadingMode(int *mode) {
    *mode = setting("lazy", 0) ? 2 : 1;
    return 0;
}

// A library is its own module.
CUresult cuLibraryLoadData(CUmodule *library, const void *image, ...) {
    IN_CONTEXT("");
    NEEDS_RELAXED_MODE;
    *library = calloc(1, sizeof **library);
    (*library)->ptx = strdup(image);
    return 0;
}

CUresult cuLibraryGetModule(CUmodule *module, CUmodule library) {
    IN_CONTEXT("");
    *module = library;
    return 0;
}

CUresult cuLibraryUnload(CUmodule library) {
    IN_CONTEXT("");
    NEEDS_RELAXED_MODE;
    check_idle(__func__);
    free(library->ptx);
    free(library);
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name) {
    IN_CONTEXT("");
    CUfunction function = *found = &module->function;
    char heading[160];
    snprintf(heading, sizeof heading, ".entry %s(", name);
    snprintf(function->name, sizeof function->name, "%s", name);
    char *at = strstr(module->ptx, heading);
    if (!at) return 500;
    char *cluster = strstr(at, ".reqnctapercluster");
    function->cluster = cluster ? atoi(strchr(cluster, ' ')) : 1;
    char *list = strndup(at, strcspn(at, ")")), *rest = list;
    for (char *param; (param = strsep(&rest, ",")) && (param = strstr(param, ".param"));) {
        char *length = strchr(param, '[');
        int wide = strstr(param, ".u64") || strstr(param, ".b64") || strstr(param, ".f64");
        function->sizes[function->count++] = length ? atoi(length + 1) : wide ? 8 : 4;
    }
    free(list);
    return 0;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    IN_CONTEXT(" %d=%d", attribute, value);
    return 0;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction function, const void *config) {
    IN_CONTEXT("");
    *size = setting("cluster", 8);
    return 0;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    if (index >= function->count) return 1;
    *offset = 0;
    *size = function->sizes[index];
    return 0;
}

// Each argument in hexadecimal: one number if it has 8 bytes, else its words joined by colons.
static const char *arguments(CUfunction function, void **params) {
    static __thread char text[1 << 15];
    char *end = text;
    *end = 0;
    for (size_t at = 0; at < function->count; at++) {
        if (function->sizes[at] == 8) end += sprintf(end, " %llx", *(CUdeviceptr *)params[at]);
        else
            for (size_t word = 0; word < function->sizes[at] / 4; word++)
                end += sprintf(end, "%c%x", word ? ':' : ' ', ((unsigned *)params[at])[word]);
    }
    return text;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void **params,
                        void **extra) {
    IN_CONTEXT(" %u,%u,%u %u,%u,%u %u |%s", gx, gy, gz, bx, by, bz, shared,
               arguments(function, params));
    if (function->cluster > 1) note("in clusters of %d", function->cluster);
    if (function->cluster > setting("cluster", 8) || gx % function->cluster) return 912;
    return enqueue((struct work){.raise = setting("raise", 0)}, stream);
}

#ifndef WITHOUT_GRAPHS
CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    IN_CONTEXT("");
    *graph = calloc(1, sizeof **graph);
    return 0;
}

CUresult cuGraphDestroy(CUgraph graph) {
    IN_CONTEXT("");
    free(graph);
    return 0;
}

// A node's handle is its number, counted from 1.
CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *params) {
    IN_CONTEXT(" after=%zu |%s", count ? (size_t)after[0] : 0,
               arguments(params->func, params->kernelParams));
    if (params->kern || params->extra) return violation(__func__, "with stray fields");
    *node = (CUgraphNode)++graph->nodes;
    return 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    IN_CONTEXT("");
    *ready = (CUgraphExec)graph;
    return 0;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec ready, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *params) {
    IN_CONTEXT(" node=%zu |%s", (size_t)node, arguments(params->func, params->kernelParams));
    return 0;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    IN_CONTEXT("");
    return enqueue((struct work){.raise = setting("raise", 0)}, stream);
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
    IN_CONTEXT("");
    return 0;
}
#endif
