#pragma once

#include <map>
#include <string>

namespace kaldi {

struct OptionsItf {
  void Register(const std::string& name, bool* to, const std::string&) {
    bools[name] = to;
  }
  void Register(const std::string& name, float* to, const std::string&) {
    floats[name] = to;
  }

  std::map<std::string, bool*> bools;
  std::map<std::string, float*> floats;
};

}  // namespace kaldi
