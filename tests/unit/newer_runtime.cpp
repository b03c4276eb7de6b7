// Each line of the output needs something that GCC 7's libstdc++ lacks, together with state that it owns.
#include <charconv>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <locale>
#include <sstream>
#include <vector>

struct Comma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
};

extern "C" int run(int count) {
  std::locale::global(std::locale(std::locale::classic(), new Comma));
  std::ostringstream text;
  text << 1.5;
  std::cout << text.str() << "\n";

  char digits[16];
  std::cout << std::string(digits, std::to_chars(digits, digits + sizeof digits, 0.25).ptr) << "\n";

  try {
    std::vector<long> numbers(count);
    numbers.push_back(*std::allocator<long>().allocate(-size_t(count)));
  } catch (const std::bad_alloc& problem) {
    std::cout << problem.what() << "\n";
  }

  std::exception_ptr kept;
  try {
    std::cout << std::filesystem::file_size("/no/such/file");
  } catch (...) {
    kept = std::current_exception();
  }
  try {
    std::rethrow_exception(kept);
  } catch (const std::system_error& problem) {
    std::cout << (problem.code().category() == std::generic_category()) << std::uncaught_exceptions() << "\n";
  }

  std::set_terminate([] {
    std::cout << "our handler" << std::endl;
    std::_Exit(0);
  });
  std::rethrow_exception(kept);
}
