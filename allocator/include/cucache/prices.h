// What CUDA's calls cost the host, for the simulator's accounts. The result is
// a model, not a measurement. docs/simulator.md gives the sources of the
// defaults and the format of a price file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "cucache/export.h"

namespace cucache {

// The price of a call that grows with the memory that it moves.
struct SizedPrice {
  double us = 0;
  double us_per_mib = 0;

  constexpr double For(std::size_t bytes) const {
    return us + us_per_mib * static_cast<double>(bytes) / (1 << 20);
  }
};

// In microseconds. The defaults are published timings for an H100-class server.
struct CUCACHE_API Prices {
  // The memory prices. Managed memory is priced as device memory.
  SizedPrice allocate{90, 0.1};  // cudaMalloc of 1 MiB or more.
  SizedPrice release{70, 0.4};   // cudaFree, without its wait for the device.
  double allocate_small = 1.5;
  double release_small = 2.5;
  SizedPrice allocate_pinned{330, 125};
  SizedPrice release_pinned{85, 30};
  double reserve_addresses = 2;
  double free_addresses = 1;
  // These five are for each physical handle that a call covers.
  SizedPrice create_physical{20, 0};
  SizedPrice map{1, 0};
  SizedPrice grant_access{70, 0.04};
  SizedPrice unmap{36, 0};
  SizedPrice release_physical{35, 0.3};

  // cudaMallocAsync and cudaFreeAsync, with a warm pool.
  double allocate_async = 0.3;
  double release_async = 0.3;

  double create_event = 0.4;
  double destroy_event = 0.12;
  double record_event = 0.25;
  double query_finished = 1.1;  // Of an event or a stream.
  double query_pending = 0.12;
  double wait_event = 0.15;
  // The waits are for a device that is idle, or about to be.
  double synchronize_event = 7.05;
  double synchronize_stream = 1.25;
  double synchronize_device = 1.3;
  double query_capture = 0.03;
  double current_device = 0.02;
  // No timing of these is published, so they are priced as the cheap calls.
  double stream_id = 0.03;
  double memory_info = 0.03;
  double other = 0.03;  // Every other call but launches, copies and fills.

  // The defaults, with those that the file names replaced. Throws
  // InvalidArgument, naming the file, the line and the fault.
  static Prices Load(const std::string& path);
  // The file that CUCACHE_SIM_PRICES names, or the defaults, scaled by
  // CUCACHE_SIM_PRICE_SCALE. Throws InvalidArgument, naming the variable.
  static Prices FromEnvironment();
  // With every memory price times `factor`. Throws InvalidArgument unless that
  // is from 0 to 1e9.
  Prices WithMemoryScaled(double factor) const;
};

// What the calls into a simulator would have cost, whoever made them.
struct CallCosts {
  double memory_ns = 0;  // The calls that have memory prices.
  double other_ns = 0;
  // cudaFree and cudaFreeHost, each of which waits for the whole device.
  std::uint64_t releases = 0;
  std::uint64_t host_waits = 0;  // For an event, a stream or a device.
  std::uint64_t fences = 0;      // A stream made to wait for an event.

  double priced_ns() const { return memory_ns + other_ns; }
  std::uint64_t stalls() const { return releases + host_waits + fences; }

  friend CallCosts operator-(const CallCosts& now, const CallCosts& before) {
    return {now.memory_ns - before.memory_ns, now.other_ns - before.other_ns,
            now.releases - before.releases, now.host_waits - before.host_waits,
            now.fences - before.fences};
  }
};

}  // namespace cucache
