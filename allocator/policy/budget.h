// How much a pool may hold: the limit, the reservation and the factor.
#pragma once

#include <algorithm>
#include <utility>

#include "core/block.h"
#include "policy/tuning.h"

namespace cucache::detail {

inline constexpr std::size_t kUnlimited = SIZE_MAX;

inline std::size_t Scale(std::size_t bytes, double factor) {
  const double scaled = static_cast<double>(bytes) * factor;
  return static_cast<std::size_t>(scaled < 0x1p62 ? scaled : 0x1p62);
}

class Budget {
 public:
  explicit Budget(double factor, std::size_t device = kUnlimited,
                  std::size_t limit = kUnlimited, std::size_t reservation = 0)
      : factor_(factor),
        device_(device),
        limit_(limit),
        reservation_(reservation) {}

  // memory_factor, which exhaustion lowers.
  double factor() const { return factor_; }
  std::size_t limit() const { return limit_; }
  // No single request can be larger.
  std::size_t capacity() const { return std::min(limit_, device_); }
  // The same, or what the pool held when the driver last refused it more.
  std::size_t proven_capacity() const {
    return std::min(capacity(), refused_at_);
  }
  bool was_refused() const { return refused_at_ != kUnlimited; }
  // initial_reservation, until it is trimmed.
  std::size_t reservation() const { return reservation_; }
  // The limit, or what was held when it was set below that.
  std::size_t most_held() const { return std::max(limit_, held_at_limit_); }

  // What a pool may hold at this peak before it releases in place of growing.
  std::size_t Allowance(std::size_t peak) const {
    const double eased = (factor_ - 1) * futile_ / tuning::kMostFutile;
    return std::max(Scale(peak, factor_ + eased), reservation_);
  }

  void SetLimit(std::size_t bytes, std::size_t held) {
    limit_ = bytes;
    held_at_limit_ = held;
    KeepAtMost(bytes);
  }
  void KeepAtMost(std::size_t reservation) {
    reservation_ = std::min(reservation_, reservation);
  }
  // Memory has run short. Returns whether that changed the factor.
  bool LowerFactor() {
    const double lowered = std::min(factor_, tuning::kLoweredFactor);
    return std::exchange(factor_, lowered) != lowered;
  }
  // Memory has gone back for the factor's sake. A second time at one peak shows
  // that the program needs it, in pieces of other sizes. Without this, such a
  // program would trade segments for ever.
  void CountRelease(std::size_t peak) {
    const bool again = std::exchange(released_at_, peak) == peak;
    futile_ = again ? std::min(futile_ + 1, tuning::kMostFutile) : 0;
  }
  void CountRefusal(std::size_t held) { refused_at_ = held; }
  void ForgetHistory() {
    released_at_ = futile_ = 0;
    refused_at_ = kUnlimited;
  }

 private:
  double factor_;
  std::size_t device_;
  std::size_t limit_;
  std::size_t reservation_;
  std::size_t held_at_limit_ = 0;
  std::size_t refused_at_ = kUnlimited;
  std::size_t released_at_ = 0;
  int futile_ = 0;
};

}  // namespace cucache::detail
