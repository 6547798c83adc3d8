// The address map, in the form that torch.cuda.memory_snapshot gives.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <vector>

#include "ledger.h"
#include "private_pools.h"

namespace cucache::pytorch {

// The segments of one private pool or, with id {0, 0}, all of them, by address.
std::vector<c10::CachingDeviceAllocator::SegmentInfo> DescribeSegments(
    const Ledger& ledger, PrivatePools& pools, MempoolId_t only);

}  // namespace cucache::pytorch
