#pragma once

#include <memory>

#include "cucache/driver.h"

namespace cucache::detail {

// The driver on cudart. It makes no CUDA call until it is first used.
std::shared_ptr<Driver> MakeCudaDriver();

}  // namespace cucache::detail
