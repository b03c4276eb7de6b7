#include <c10/Export.h>

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace c10 {
// std::string leaves the C++ library's ABI in the symbol table.
C10_EXPORT std::string owned(const char* text) { return text; }

C10_EXPORT bool same_text(const char* left, const char* right) { return owned(left) == right; }

// Like PyTorch, this uses a string stream, a growing vector and an exception_ptr. With GCC 11's headers,
// each calls a function that the C++ runtime of RHEL 8 lacks.
C10_EXPORT int digits(long number) {
  std::ostringstream text;
  text << number;
  std::vector<std::exception_ptr> caught;
  for (const char digit : text.str()) {
    try {
      throw std::runtime_error(std::string(1, digit));
    } catch (const std::exception&) {
      const std::exception_ptr current = std::current_exception();
      caught.push_back(current);
    }
  }
  return static_cast<int>(caught.size());
}
}  // namespace c10
