#include <ATen/Registry.h>

static at::Operator sign_operator("sign", [](double x) { return double(x > 0) - (x < 0); });
