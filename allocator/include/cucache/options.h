#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "cucache/export.h"
#include "cucache/types.h"

namespace cucache {

// Values for CuAllocatorOptions::device, beside an index.
inline constexpr int kFirstDevice = -1;    // The one current at the first call.
inline constexpr int kCurrentDevice = -2;  // The one current at each call.

// Each option but `driver` and `limit_share` has an environment variable:
// CUCACHE_ and its name in capitals. Sizes apply to each device.
struct CUCACHE_API CuAllocatorOptions {
  Backend backend = Backend::kDefault;
  Source source = Source::kSegments;

  // Before growth would take bytes held past this multiple of the peak in use,
  // everything that can be released is.
  double memory_factor = 1.25;
  // The least that a round of eviction frees, as a share of the peak in use.
  double delete_factor = 0.001;

  // Hard caps on the bytes held of each kind; 0 is no cap.
  std::size_t limit = 0;
  std::size_t pinned_limit = 0;
  std::size_t managed_limit = 0;
  // Device memory taken at the first allocation. It is kept until Trim, or
  // until a request cannot be served without it.
  std::size_t initial_reservation = 0;

  // False sends every call to the driver, for memory checkers.
  bool cache_memory = true;
  // Makes this allocator's Free without a stream wait, whatever the free mode.
  bool wait_on_free = false;
  // The device that serves calls without a stream. For the process-wide
  // allocator kFirstDevice means kCurrentDevice.
  int device = kFirstDevice;

  // The usage report at shutdown: "stderr", "stdout", FILE or FILE.json.
  std::string report;
  // The file in which to record every call. Here and in `report`, %p becomes
  // the process id.
  std::string trace;

  // Debugging. The first three make every call wait for the device.
  int fill_on_allocate = -1;    // A byte value, or -1 for none.
  int fill_on_free = -1;        // Likewise.
  std::size_t guard_bytes = 0;  // Added after each block and checked at Free.
  bool nvtx = false;            // Shows each block to compute-sanitizer.

  // Overrides `backend`, with a Simulator of your own for example.
  std::shared_ptr<Driver> driver;

  // kOverlap suits programs in which a false dependency between streams, or a
  // cudaFree beside a collective, costs more than memory does.
  Prefer prefer = Prefer::kMemory;
  // A cap on device memory as a share of each device, up to 1; 0 is no cap. As
  // text it is `limit` with a percentage. If both are set, the lower holds.
  double limit_share = 0;
  // A promise that each cudaStream_t lives until it is passed to ForgetStream,
  // and that it or a Stream is captured only inside a GraphScope. A cached call
  // on either then makes no CUDA call.
  bool long_lived_streams = false;
  // Lets `mapped` map memory at several addresses, and so serve a request from
  // free memory that is in pieces.
  bool stitch = true;
  // How many frames of each allocation's call stack go into the trace.
  int stacks = 0;
  // PyTorch's rule: a freed block serves only the stream that allocated it,
  // until a wait for the whole device has covered it.
  bool keep_to_stream = false;

  // The defaults, changed by whichever variables are set. Throws
  // InvalidArgument, naming the variable.
  static CuAllocatorOptions FromEnvironment();

  // Sets an option from text: Set("limit", "8GiB"). Throws InvalidArgument.
  void Set(std::string_view name, std::string_view value);

  // Throws InvalidArgument if an option is out of range.
  void Check() const;
};

}  // namespace cucache
