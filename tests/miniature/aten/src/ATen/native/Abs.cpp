#include <ATen/Registry.h>

static at::Operator abs_operator("abs", [](double x) { return x < 0 ? -x : x; });
