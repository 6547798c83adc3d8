#include "test/hazards/library.h"

const Library LIBRARY = {
    [](std::size_t bytes) { return cucache::Malloc(bytes); },
    [](void* pointer) { cucache::Free(pointer); },
    []() -> auto& {return cucache::DefaultAllocator();
}
}
;
