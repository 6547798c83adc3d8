#pragma once

#include <dlfcn.h>
#include <link.h>

namespace cucache::detail {

// Makes dlclose leave the module that holds `code` in place. That is a plug-in
// itself, if it has a static library inside. The pools are never destroyed, so
// each new load would lose the last one's memory, and threads' exit handlers
// and CUDA's callbacks would be left to call code that has gone.
//
// Call it from a constructor, whose thread has the loader's lock already.
inline void StayLoaded(void (*code)()) {
  Dl_info symbol{};
  link_map* module = nullptr;
  if (dladdr1(reinterpret_cast<void*>(code), &symbol,
              reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) != 0) {
    dlopen(module->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace cucache::detail
