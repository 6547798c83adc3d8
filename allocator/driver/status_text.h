#pragma once

#include "cucache/types.h"

namespace cucache::detail {

constexpr bool Failed(Status status) { return status != Status::kSuccess; }

// What a status means, for when there is no CUDA to ask.
constexpr const char* StatusText(Status status) {
  switch (status) {
    case Status::kSuccess:
      return "no error";
    case Status::kInvalidValue:
      return "invalid argument";
    case Status::kOutOfMemory:
      return "out of memory";
    case Status::kNotInitialized:
      return "CUDA is not initialised, as after a fork";
    case Status::kUnloading:
      return "the process is exiting";
    case Status::kInvalidPitch:
      return "invalid pitch";
    case Status::kInsufficientDriver:
      return "the NVIDIA driver is missing or too old";
    case Status::kForeignContext:
      return "the thread's context is not a device's primary context";
    case Status::kNoDevice:
      return "there is no CUDA device";
    case Status::kInvalidDevice:
      return "no such device";
    case Status::kInvalidHandle:
      return "invalid stream or event";
    case Status::kNotReady:
      return "the work has not finished";
    case Status::kIllegalAddress:
      return "a kernel used an illegal address";
    case Status::kNotSupported:
      return "not supported";
    case Status::kCaptureUnsupported:
      return "not permitted during a graph capture";
    case Status::kCaptureInvalidated:
      return "an earlier error ruined the graph capture";
    case Status::kCaptureImplicit:
      return "the legacy stream was used while a blocking stream captures";
    case Status::kCapturedEvent:
      return "the event was last recorded in a graph capture";
    case Status::kUnknown:
      break;
  }
  return "unknown error";
}

}  // namespace cucache::detail
