#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <iostream>

namespace {
bool skipped = false;
}

void Skip(const std::string& why) {
  std::cout << "skipped: " << why << "\n";
  skipped = true;
}

int main(int argc, char** argv) {
  constexpr int kSkipStatus = 77;  // Meson's.
  // Catch2 gives the number of failures, which might itself be 77.
  if (Catch::Session().run(argc, argv) != 0) return 1;
  return skipped ? kSkipStatus : 0;
}
