// Which graphs keep a block, and for how long.
//
// A graph's memory has owners: a GraphScope or a GraphPool, and each captured
// graph, which CUDA tells the end of through a user object. The memory is
// released with the last of them.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "api/observers.h"
#include "api/scopes.h"

namespace cucache::detail {

class Captures {
 public:
  Captures(Devices& devices, Pools& pools, Scopes& scopes, Observers& observers)
      : devices_(devices),
        pools_(pools),
        scopes_(scopes),
        observers_(observers) {}
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  ~Captures();

  // Whether the program has a graph, or has announced one. If not, a Free asks
  // about no capture unless it asks about its stream anyway.
  bool expected() const { return any_ || scopes_.any(); }

  // Adds the graphs that keep a block which `caller` takes, uses or frees on
  // `device`. Returns false if CUDA will not tell of its graph's end. Those
  // graphs' memory is then kept until the allocator goes.
  bool Keep(const Caller& caller, int device, Graphs* graphs) {
    return (!caller.capture.capturing && !scopes_.any()) ||
           FindKeeping(caller, device, graphs);
  }

  // Whether some memory has no owners left but graphs.
  bool AnyLeftToGraphs();

  // The graphs of that scope will not be launched again.
  void Renounce(const Scope& scope) noexcept;
  // An owner has gone.
  void Disown(GraphMemory& memory) noexcept;
  // Hands the memory of the graphs that have gone back to the pools. Makes no
  // CUDA call.
  void Collect() noexcept {
    if (due_->load()) CollectNow();
  }

 private:
  struct Graph {
    std::shared_ptr<std::atomic<bool>> gone;
    bool told = false;  // CUDA will set that.
    // The memory that it owns. Serial 0 is its own, and no scope's.
    std::vector<Scope> owned{};
  };

  bool FindKeeping(const Caller& caller, int device, Graphs* graphs);
  // Makes the graph of a capture an owner of the memory of `scopes`, or with
  // none, of some memory. Adds that to `graphs`.
  bool Own(const CaptureInfo& capture, int device, StreamHandle stream,
           std::vector<Scope> scopes, Graphs* graphs);
  Status Attach(Graph& graph, int device, StreamHandle stream);
  void CollectNow() noexcept;

  Devices& devices_;
  Pools& pools_;
  Scopes& scopes_;
  Observers& observers_;
  std::atomic<bool> any_{false};
  // There is something to collect. CUDA's thread sets it too, at any time.
  const std::shared_ptr<std::atomic<bool>> due_ =
      std::make_shared<std::atomic<bool>>(false);

  std::mutex mutex_;                       // Guards the rest.
  std::map<std::uint64_t, Graph> graphs_;  // By the id of their capture.
  std::weak_ptr<GraphMemory> last_unscoped_;
};

}  // namespace cucache::detail
