#pragma once

#include <iconv.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

struct gzFile_s;

namespace cucache::trace {

inline constexpr std::uint64_t kDefaultMaxFileBytes = std::uint64_t{2} << 30;

// A window that moves through a file ("-" is standard input). Gzip is unpacked,
// and a byte-order mark is dropped. If that says UTF-16, the text becomes
// UTF-8. Every failure is an InvalidArgument that starts with the file's name.
class Input {
 public:
  // Readable bytes that follow the window, for parsers that read in vectors.
  static constexpr std::size_t kPadding = 64;

  explicit Input(const std::string& path,
                 std::uint64_t max_bytes = kDefaultMaxFileBytes);

  const std::string& name() const { return name_; }
  std::string_view window() const {
    return {buffer_.get() + begin_, end_ - begin_};
  }
  std::span<char> writable_window() {
    return {buffer_.get() + begin_, end_ - begin_};
  }
  void Consume(std::size_t bytes) { begin_ += bytes; }
  // Lengthens the window, which may move. False at the end of the file.
  bool Extend();
  std::string_view ReadAll();
  // To look ahead: Rewind gives back all that was consumed since Mark.
  void Mark() { mark_ = begin_; }
  void Rewind() { begin_ = std::exchange(mark_, {}).value_or(begin_); }
  // The share of the file that has been read; 0 for a pipe.
  double progress() const;

  [[noreturn]] void Fail(std::string_view cause) const;

 private:
  struct Release {
    void operator()(gzFile_s* file) const;
    void operator()(char* buffer) const { std::free(buffer); }
  };

  void MakeRoom(std::size_t bytes);
  std::size_t Read(char* to, std::size_t bytes);
  void DecodeUtf16();
  void CheckSize(std::uint64_t bytes) const;

  std::string name_;
  std::uint64_t max_bytes_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t read_bytes_ = 0;
  std::unique_ptr<gzFile_s, Release> file_;
  // From realloc, which grows a large buffer without copying or touching it.
  std::unique_ptr<char, Release> buffer_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<std::size_t> mark_;
  // Null for a file that is not UTF-16.
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};
  std::string undecoded_;
};

}  // namespace cucache::trace
