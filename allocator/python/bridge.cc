// The C functions that the Python package calls through ctypes. Each returns an
// Outcome, and cucachePythonMessage says why it was not kDone.
#include <cstdint>
#include <sstream>
#include <string>

#include "cucache/allocator.h"
#include "cucache/driver.h"

namespace {

// cucache/_library.py raises an exception for each.
enum Outcome { kDone, kBadArgument, kOutOfMemory, kFailed };

thread_local std::string message;

template <typename Call>
Outcome Guarded(Call call) {
  const auto fail = [](Outcome outcome, const std::exception& error) {
    message = error.what();
    return outcome;
  };
  try {
    call();
    return kDone;
  } catch (const cucache::OutOfMemory& error) {
    return fail(kOutOfMemory, error);
  } catch (const cucache::SizeOverflow& error) {
    return fail(kOutOfMemory, error);
  } catch (const cucache::InvalidArgument& error) {
    return fail(kBadArgument, error);
  } catch (const std::exception& error) {
    return fail(kFailed, error);
  }
}

}  // namespace

extern "C" {

const char* cucachePythonMessage() { return message.c_str(); }

// `settings` holds a name and then its value, `count` times.
Outcome cucachePythonConfigure(const char* const* settings, std::size_t count) {
  return Guarded([&] {
    cucache::CuAllocatorOptions options = cucache::DefaultAllocator().options();
    for (std::size_t i = 0; i < count; ++i) {
      options.Set(settings[2 * i], settings[2 * i + 1]);
    }
    if (options.backend == cucache::Backend::kSim) {
      throw cucache::InvalidArgument(
          "backend (CUCACHE_BACKEND) is sim, whose memory a framework's "
          "kernels cannot use; unset it");
    }
    if (count > 0) cucache::DefaultAllocator().SetOptions(options);
  });
}

Outcome cucachePythonStats(int device,
                           void (*take)(const char*, std::uint64_t)) {
  return Guarded([&] {
    const cucache::CuAllocatorStats stats = cucache::GetStats(device);
#define TAKE(type, name) take(#name, static_cast<std::uint64_t>(stats.name));
    CUCACHE_FIGURES(TAKE)
#undef TAKE
  });
}

Outcome cucachePythonReport(bool json, void (*take)(const char*, std::size_t)) {
  return Guarded([&] {
    std::ostringstream out;
    cucache::DefaultAllocator().PrintMemoryUsage(
        out,
        json ? cucache::ReportFormat::kJson : cucache::ReportFormat::kText);
    take(out.view().data(), out.view().size());
  });
}

Outcome cucachePythonTrim(std::size_t floor, std::size_t* released) {
  return Guarded([&] { *released = cucache::Trim(floor); });
}

Outcome cucachePythonSetLimit(std::size_t bytes, int device) {
  return Guarded([&] { cucache::SetLimit(bytes, device); });
}

Outcome cucachePythonCapacity(int device, std::size_t* bytes) {
  return Guarded([&] {
    cucache::Driver& driver = *cucache::DefaultAllocator().driver();
    cucache::DeviceInfo info;
    driver.Check(driver.GetDeviceInfo(device, &info), "query the device");
    *bytes = info.total_bytes;
  });
}

bool cucachePythonIsMapped() {
  return cucache::DefaultAllocator().options().source ==
         cucache::Source::kMapped;
}

Outcome cucachePythonOpenTag(const char* name, std::size_t length,
                             cucache::TagScope** scope) {
  return Guarded([&] { *scope = new cucache::TagScope({name, length}); });
}

Outcome cucachePythonCloseTag(cucache::TagScope* scope) {
  delete scope;
  return kDone;
}

Outcome cucachePythonAllocate(std::size_t bytes, std::size_t alignment,
                              int device, cucache::StreamHandle stream,
                              void** pointer) {
  return Guarded([&] {
    *pointer = cucache::Allocate(
        {bytes, 1, alignment, cucache::MemoryKind::kDevice, device, stream});
  });
}

// It is 0 during a capture, which asking would ruin.
Outcome cucachePythonStreamId(cucache::StreamHandle stream, std::uint64_t* id) {
  return Guarded([&] {
    cucache::Driver& driver = *cucache::DefaultAllocator().driver();
    cucache::CaptureInfo capture;
    driver.Check(driver.QueryCapture(0, stream, &capture),
                 "tell whether the stream is capturing");
    *id = 0;
    if (capture.capturing) return;
    driver.Check(driver.StreamId(stream, id), "identify the stream");
  });
}

// A null stream is one that may no longer exist.
Outcome cucachePythonFree(void* pointer, cucache::StreamHandle stream) {
  return Guarded([&] {
    cucache::Free(pointer, stream != nullptr ? cucache::StreamRef(stream)
                                             : cucache::StreamRef::Deferred());
  });
}

}  // extern "C"
