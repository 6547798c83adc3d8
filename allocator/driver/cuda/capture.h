// The CUDA driver's calls about graph captures.
#pragma once

#include <memory>

#include "cucache/driver.h"

namespace cucache::detail::cuda {

// Driver::QueryCapture and Driver::AttachToCapture.
Status QueryStreamCapture(int device, StreamHandle stream, CaptureInfo* info);
Status AttachToStreamCapture(int device, StreamHandle stream,
                             std::shared_ptr<void> token);

}  // namespace cucache::detail::cuda
