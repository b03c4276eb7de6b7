#include <ATen/Registry.h>

#ifdef USE_OBSERVERS
static at::Operator observe_operator("observe", [](double x) { return x; });
#endif
