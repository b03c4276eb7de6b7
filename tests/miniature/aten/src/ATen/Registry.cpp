#include <ATen/Registry.h>
#include <c10/Text.h>

namespace at {
static const Operator* newest = nullptr;

Operator::Operator(const char* name, double (*run)(double)) : name(name), run(run), next(newest) { newest = this; }

const Operator* first_operator() { return newest; }

const Operator* find_operator(const char* name) {
  const Operator* found = newest;
  while (found && !c10::same_text(found->name, name)) found = found->next;
  return found;
}
}  // namespace at
