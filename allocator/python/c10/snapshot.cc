#include "snapshot.h"

#include <algorithm>
#include <cstdint>
#include <unordered_set>

namespace cucache::pytorch {
namespace {

using c10::CachingDeviceAllocator::SegmentInfo;
using Segments = std::vector<SegmentInfo>;

std::size_t AddressOf(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

// Memory is `active` if no request can have it. Unless it is also a tensor's,
// PyTorch shows it as waiting to be freed.
void Append(SegmentInfo& segment, const Ledger::Blocks& live, void* pointer,
            std::size_t bytes, bool active) {
  auto& block = segment.blocks.emplace_back();
  block.size = bytes;
  block.active = active;
  segment.total_size += bytes;
  if (!active) return;
  segment.active_size += bytes;
  const auto found = live.find(pointer);
  if (found == live.end()) return;
  block.allocated = true;
  block.requested_size = found->second.requested;
  block.context_when_allocated = found->second.context;
  segment.allocated_size += bytes;
  segment.requested_size += block.requested_size;
}

Segments PrivateSegments(const Ledger::Blocks& live, PrivatePools& pools) {
  Segments segments;
  for (const auto& [pool, span] : pools.Describe()) {
    if (span.address == span.segment.address) {
      SegmentInfo& segment = segments.emplace_back();
      segment.device = span.segment.stream->device;
      segment.address = AddressOf(span.address);
      segment.stream = span.segment.stream->handle;
      segment.is_large = !span.segment.small;
      segment.owner_private_pool_id = pool;
    }
    Append(segments.back(), live, span.address, span.bytes, span.taken);
  }
  return segments;
}

// Each run of cucache's blocks between the private segments becomes a segment.
// Its memory may serve any stream, and is shown as the default stream's.
void AddSharedSegments(const Ledger::Blocks& live, Segments& segments) {
  std::unordered_set<std::size_t> is_private;
  for (const SegmentInfo& segment : segments)
    is_private.insert(segment.address);

  char* end = nullptr;  // Of the last block, while its run can go on.
  for (const BlockInfo& block : DefaultAllocator().Blocks()) {
    // Memory behind a stitched block is shown once, at the block's address.
    if (block.kind != MemoryKind::kDevice) continue;
    char* const start = static_cast<char*>(block.pointer);
    if (end != nullptr && segments.back().device != block.device) end = nullptr;
    const auto add = [&](char* from, std::size_t bytes, bool active) {
      if (from != end) {
        SegmentInfo& segment = segments.emplace_back();
        segment.device = static_cast<c10::DeviceIndex>(block.device);
        segment.address = AddressOf(from);
        segment.is_large = true;
      }
      Append(segments.back(), live, from, bytes, active);
      end = from + bytes;
    };
    if (!is_private.contains(AddressOf(start))) {
      add(start, block.bytes,
          block.state == BlockInfo::State::kLive ||
              block.state == BlockInfo::State::kPending);
    }
    // A live block may have been given a little more than it asked for.
    if (block.span_bytes > block.bytes) {
      add(start + block.bytes, block.span_bytes - block.bytes, false);
    }
  }
}

}  // namespace

Segments DescribeSegments(const Ledger& ledger, PrivatePools& pools,
                          MempoolId_t only) {
  const Ledger::Blocks live = ledger.Copy();
  Segments segments = PrivateSegments(live, pools);
  if (only == MempoolId_t()) {
    AddSharedSegments(live, segments);
  } else {
    std::erase_if(segments, [&](const SegmentInfo& segment) {
      return segment.owner_private_pool_id != only;
    });
  }
  std::ranges::sort(segments, {}, &SegmentInfo::address);
  return segments;
}

}  // namespace cucache::pytorch
