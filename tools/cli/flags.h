// The kinds of value, and the flags, that several commands take.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <functional>
#include <string>

namespace cucache::cli {

// These are for Option::transform. The first lets `read` refuse or rewrite a
// value; an Error that it throws is shown after the flag's name.
CLI::Validator ReadBy(const std::function<void(std::string&)>& read);
// A size such as 8GiB, as bytes.
CLI::Validator Size(bool may_be_zero = true);
// Unlike CLI::Range, this takes neither 010 for 8 nor -1 for the largest
// number.
CLI::Validator Count(std::uint64_t least, std::uint64_t most);
// For a Backend, where `auto` is kDefault.
CLI::Validator BackendName();

// A flag that gives `set` the allocator's option of the same name, once its
// value is known to be good.
using SetOption = std::function<void(const std::string&, const std::string&)>;
void AddOptionFlag(CLI::App& command, const std::string& name,
                   const char* value, const char* help, const SetOption& set);
// --source, --limit and the others that say how memory is cached.
void AddCachingFlags(CLI::App& command, const SetOption& set);

}  // namespace cucache::cli
