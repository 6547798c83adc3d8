#include <dlfcn.h>

#include "test/support/catch.h"
#include "tools/standin/standin.h"

// Run by itself, since the plug-in's allocator would not survive a Reset.
TEST_CASE("a plug-in that is loaded again and again has one pool",
          "[.unload]") {
  constexpr std::size_t kBytes = std::size_t{1} << 30;
  for (int i = 0; i < 5; ++i) {
    void* plugin = dlopen(CUCACHE_TEST_PLUGIN, RTLD_NOW);
    REQUIRE(plugin != nullptr);
    reinterpret_cast<void (*)(std::size_t)>(dlsym(plugin, "Work"))(kBytes);
    dlclose(plugin);
  }
  CHECK(standin::Device().HeldBytes() == kBytes);
}
