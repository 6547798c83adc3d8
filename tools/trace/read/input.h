#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct gzFile_s;

namespace cucache::trace {

inline constexpr std::uint64_t kDefaultMaxFileBytes = std::uint64_t{2} << 30;

// A window that moves through a file ("-" is standard input). Gzip is unpacked,
// UTF-16 becomes UTF-8 and a byte-order mark is dropped, all judged by content.
// Every failure is an InvalidArgument that starts with the file's name.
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
  // The share of the file that has been read; 0 for a pipe.
  double progress() const;

  [[noreturn]] void Fail(std::string_view cause) const;

 private:
  enum class Encoding { kBytes, kUtf16Little, kUtf16Big };
  struct Release {
    void operator()(gzFile_s* file) const;
    void operator()(char* buffer) const { std::free(buffer); }
  };

  void DetectEncoding();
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
  Encoding encoding_ = Encoding::kBytes;
  std::string undecoded_;
};

}  // namespace cucache::trace
