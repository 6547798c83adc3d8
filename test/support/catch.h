// Catch2, whichever of v2 and v3 the system packages.
#pragma once

#include <string>

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_approx.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;
inline auto Says(const std::string& text) {
  return Catch::Matchers::ContainsSubstring(text);
}
#else
#include <catch2/catch.hpp>
inline auto Says(const std::string& text) {
  return Catch::Matchers::Contains(text);
}
#endif

// For a test case that needs something absent, and returns at once. Unless
// another case fails, the whole run is reported as skipped, so such cases are
// tagged and run by themselves.
void Skip(const std::string& why);
