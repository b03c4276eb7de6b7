#include <ATen/Registry.h>
#include <uv.h>

static at::Operator libuv_operator("libuv_version", [](double) -> double { return uv_version(); });
