// All timelines of this process, and the few Streams that are asked about
// captures. A forked child starts with none.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "order/timeline.h"

namespace cucache::detail {

class Registry {
 public:
  // A program may have thousands of Streams, and each question is a CUDA call.
  // So only those that were last made, or named in a slow call, are asked.
  static constexpr std::size_t kRecentStreams = 16;
  using Recent = std::array<std::shared_ptr<Timeline>, kRecentStreams>;

  static void Add(Timeline& timeline);
  static void Remove(Timeline& timeline);
  static void NoteUse(Timeline& stream);

  // Copies, so that no lock is held across driver calls. The second is padded
  // with nulls, and takes no host memory.
  static std::vector<std::shared_ptr<Timeline>> On(const Driver& driver,
                                                   int device);
  static Recent RecentStreamsOn(const Driver& driver, int device);
};

}  // namespace cucache::detail
