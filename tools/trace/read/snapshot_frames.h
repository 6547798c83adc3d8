#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "trace/read/pickle.h"
#include "trace/read/site_table.h"

namespace cucache::trace {

// Turns a snapshot's lists of frames into stacks and tags.
class SnapshotFrames {
 public:
  struct Origin {
    std::uint32_t stack = 0;
    // The innermost line of the user's own Python, or else of a library's.
    std::string tag;
  };

  SnapshotFrames(const Pickle& pickle, SiteTable& sites)
      : pickle_(pickle), sites_(sites) {}

  const Origin& Read(Pickle::Value list);

 private:
  struct Frame {
    std::optional<std::uint32_t> index;  // None if it is left out.
    std::string tag;  // Empty unless it is in a .py file that someone wrote.
    bool own = false;
  };

  const Frame& Find(Pickle::Value value);

  const Pickle& pickle_;
  SiteTable& sites_;
  // A pickle shares its frames, and sometimes their lists.
  std::unordered_map<std::uint64_t, Frame> frames_;
  std::unordered_map<const Pickle::Value*, Origin> origins_;
};

}  // namespace cucache::trace
