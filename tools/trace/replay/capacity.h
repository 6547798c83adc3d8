// Searches for the smallest simulated device on which a trace completes.
#pragma once

#include <cstddef>

#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

// The most that is live at once on any one device.
std::size_t MostLiveOnADevice(const Trace& trace);

// If no capacity is set and the trace would crowd the simulator's default, sets
// one with room to spare.
void MakeRoom(const Trace& trace, ReplayOptions& options);

// Where no capacity or limit is set, chooses the simulated device: the
// program's own, with its limits, if the file gives that and the trace
// completes there. Otherwise it is as MakeRoom, so that no failure is invented.
// Returns false if the program's own was too small.
bool ChooseDevice(const Trace& trace, ReplayOptions& options);
// The size of the program's own, or 0.
std::size_t RecordedDeviceBytes(const Trace& trace);

// Whether the trace completes on simulated devices of this size.
bool Fits(const Trace& trace, const ReplayOptions& options,
          std::size_t capacity);

// To 0.5%, and checked not to fit in 2% less. Throws OutOfMemory if no device
// would do, as under a `limit` that is too low.
std::size_t MinCapacity(const Trace& trace, const ReplayOptions& options);

// The same to 2%, in fewer replays. `held` is the peak held on a larger device.
std::size_t RoughCapacity(const Trace& trace, const ReplayOptions& options,
                          std::size_t held);

}  // namespace cucache::trace
