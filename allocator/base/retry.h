#pragma once

#include "cucache/driver.h"

namespace cucache::detail {

// For a driver call that gets no later chance, as in a destructor. CUDA may
// fail one call only to report an earlier launch's error, so a failure is
// believed the second time.
template <typename Call>
Status TryTwice(Call call) {
  const Status status = call();
  return status == Status::kSuccess ? status : call();
}

}  // namespace cucache::detail
