#include "trace/replay/settings.h"

#include <cctype>

namespace cucache::trace {

std::vector<Program::Setting> SettingsOf(const Program& program) {
  std::vector<Program::Setting> settings;
  // As cucache.torch.install() sets them.
  if (program.in_pytorch())
    settings = {{"prefer", "overlap"}, {"keep_to_stream", "1"}};
  if (program.allocator == Program::Allocator::kExpandable) {
    settings.push_back({"source", "mapped"});
  }
  settings.insert(settings.end(), program.settings.begin(),
                  program.settings.end());
  return settings;
}

CuAllocatorOptions OptionsOf(const Program& program) {
  CuAllocatorOptions options;
  for (const Program::Setting& setting : SettingsOf(program)) {
    options.Set(setting.name, setting.value);
  }
  return options;
}

std::string VariableFor(std::string_view option) {
  std::string variable = "CUCACHE_";
  for (const char c : option) variable += static_cast<char>(std::toupper(c));
  return variable;
}

}  // namespace cucache::trace
