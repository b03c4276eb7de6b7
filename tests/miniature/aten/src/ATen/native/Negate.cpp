#include <ATen/Registry.h>

static at::Operator neg_operator("neg", [](double x) { return -x; });
