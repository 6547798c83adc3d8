#pragma once

#include "cucache/free_mode.h"

// Sets the process's free mode for as long as it lives.
class InFreeMode {
 public:
  explicit InFreeMode(cucache::FreeMode mode) { cucache::SetFreeMode(mode); }
  InFreeMode(const InFreeMode&) = delete;
  InFreeMode& operator=(const InFreeMode&) = delete;
  ~InFreeMode() { cucache::SetFreeMode(before_); }

 private:
  const cucache::FreeMode before_ = cucache::GetFreeMode();
};
