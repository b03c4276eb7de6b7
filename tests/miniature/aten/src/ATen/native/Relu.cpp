#include <ATen/Registry.h>

static at::Operator relu_operator("relu", [](double x) { return x > 0 ? x : 0.0; });
