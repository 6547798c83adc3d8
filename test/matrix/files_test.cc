// Kaldi's formats. Kaldi's own programs wrote the fixtures: see make.sh there.
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>

#include "test/matrix/operand.h"
#include "test/support/catch.h"

namespace cucache::test {
namespace {

using namespace std::string_literals;

const Floats kNumbers = {1, -2.5, 0.1, 4e-10, 12345.5, INFINITY};

std::string Path(const std::string& name) {
  return CUCACHE_SOURCE_DIR "/test/matrix/fixtures/" + name;
}

std::string Contents(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

template <class Object>
Object Load(const std::string& name) {
  Object object;
  ReadKaldiObject(Path(name), &object);
  return object;
}

template <class Object = CuMatrix<float>>
Object Parse(const std::string& bytes, bool binary = false) {
  std::istringstream in(bytes);
  Object object;
  object.Read(in, binary);
  return object;
}

struct TemporaryFile {
  ~TemporaryFile() { std::filesystem::remove(path); }
  std::string path = std::filesystem::temp_directory_path() /
                     ("cucache-matrix-" + std::to_string(getpid()));
};

TEST_CASE("Kaldi's files are read, and written again byte for byte") {
  const TemporaryFile file;
  for (const bool binary : {false, true}) {
    const std::string suffix = binary ? ".bin" : ".txt";
    const auto rewrites = [&](const auto& object, const std::string& name) {
      WriteKaldiObject(object, file.path, binary);
      return Contents(file.path) == Contents(Path(name + suffix));
    };
    const auto m = Load<CuMatrix<float>>("matrix" + suffix);
    CHECK(m.NumRows() == 2);
    CHECK(Values(m) == kNumbers);
    CHECK(rewrites(m, "matrix"));
    const auto v = Load<CuVector<float>>("vector" + suffix);
    CHECK(Values(v) == kNumbers);
    CHECK(rewrites(v, "vector"));
    CHECK(Load<CuMatrix<float>>("empty" + suffix).NumCols() == 0);
    CHECK(rewrites(CuMatrix<float>(0, 3), "empty"));
    CHECK(Load<CuMatrix<double>>("matrix" + suffix)(0, 1) == -2.5);
  }

  const auto stats = Load<CuMatrix<double>>("double.bin");
  CHECK(Values(stats) == std::vector<double>{4, 6, 2, 10, 20, 0});
  CHECK(Values(Load<CuMatrix<float>>("double.bin")) ==
        Floats{4, 6, 2, 10, 20, 0});
  WriteKaldiObject(stats, file.path, true);
  CHECK(Contents(file.path) == Contents(Path("double.bin")));
}

TEST_CASE("compressed matrices decode as Kaldi decodes them") {
  const std::string token = GENERATE("CM", "CM2", "CM3");
  REQUIRE(Contents(Path(token + ".bin")).substr(2, token.size() + 1) ==
          token + " ");
  auto m = Load<CuMatrix<float>>(token + ".bin");
  m.AddMat(-1, Load<CuMatrix<float>>(token + ".txt"));
  CHECK(m.NumRows() == 12);
  CHECK(m.FrobeniusNorm() < 1e-5);
}

TEMPLATE_TEST_CASE("values survive a stream exactly", "", float, double) {
  using Limits = std::numeric_limits<TestType>;
  CuMatrix<TestType> m(7, 9);
  m.SetRandn();
  m.Row(1).Range(0, 5).CopyFromVec(
      {Limits::max(), Limits::denorm_min(), -Limits::infinity(), NAN, -0.0});
  const auto view = m.Range(1, 5, 0, 7);
  const auto expected = Values(view);
  for (const bool binary : {false, true}) {
    std::stringstream stream;
    view.Write(stream, binary);
    CuVector<TestType>().Write(stream, binary);
    m.Row(3).Write(stream, binary);
    CuMatrix<TestType> back;
    CuVector<TestType> none(1), row;
    back.Read(stream, binary);
    none.Read(stream, binary);
    row.Read(stream, binary);
    REQUIRE(SameDim(back, view));
    CHECK(std::memcmp(Values(back).data(), expected.data(),
                      sizeof(TestType) * expected.size()) == 0);
    CHECK(none.Dim() == 0);
    CHECK(Values(row) == Values(m.Row(3)));
    CHECK(stream.peek() == EOF);
  }
}

TEST_CASE("text is read as people type it") {
  for (const char* text :
       {"[1 2;3 0]", "\xEF\xBB\xBF [\r\n 1 2 \r\n 3 0 ]\r\n", "[ 1 2\r3 0 ]",
        "\n\n[\n\t+1.0\t2e0\n\n3. 1e-60\n]"}) {
    const auto m = Parse(text);
    CHECK(m.NumRows() == 2);
    CHECK(Values(m) == Floats{1, 2, 3, 0});
  }
  CHECK(Parse("[]").NumRows() == 0);
  CHECK(Parse("[ -Infinity NaN ]")(0, 0) == -INFINITY);
}

TEST_CASE("a bad file is explained") {
#define REFUSED(call, why) CHECK_THROWS_WITH(call, Says(why))
  REFUSED(Parse(""), "no text");
  REFUSED(Parse("utt1 [ 1 ]"), "expected [ but found \"utt1\"");
  REFUSED(Parse("[ 1 2\r\n 3 ]"), "line 2: this row has 1 values");
  REFUSED(Parse("[ 1,5 ]"), "\"1,5\" is not a number");
  REFUSED(Parse("[ +-1 ]"), "not a number");
  REFUSED(Parse("[ + ]"), "not a number");
  REFUSED(Parse("[ 1e39 ]"), "out of range for a float");
  REFUSED(Parse("[ " + std::string(5000, '1')), "too long");
  REFUSED(Parse(Contents(Path("matrix.bin"))), "binary, not text");
  REFUSED(Parse(Contents(Path("matrix.txt")), true), "text, not binary");
  REFUSED(Load<CuVector<float>>("matrix.txt"), "this is a matrix");
  REFUSED(Load<CuMatrix<float>>("vector.bin"),
          "vector.bin: cannot read a matrix: it is a vector");
  REFUSED(Load<CuMatrix<float>>("absent"), "No such file");
  REFUSED(Load<CuMatrix<float>>(""), "Is a directory");
  REFUSED(Parse("XM 123", true), "\"XM\"");
  REFUSED(Parse("FM \4\1\0\0\0\4\xFF\xFF\xFF\xFF"s, true), "size 1 x -1");
  REFUSED(Parse("FM \x08\1\0\0\0\0\0\0\0"s, true), "32-bit");
  REFUSED(Parse("DM \4\xFF\xFF\xFF\x7F\4\xFF\xFF\xFF\x7Fmore", true),
          "ends before 2147483647 x 2147483647 values");
  REFUSED(Parse("CM 12345678\xFF\xFF\xFF\x7F\xFF\xFF\xFF\x7F", true),
          "ends before");
  std::ostringstream huge;
  Parse<CuMatrix<double>>("[ 1e300 ]").Write(huge, true);
  REFUSED(Parse(huge.str(), true), "out of range for a float");
  REFUSED(WriteKaldiObject(Parse("[ 1 ]"), "/dev/full", true), "No space");
}

TEST_CASE(
    "a write that fails leaves the old file, and one that works its link") {
  namespace fs = std::filesystem;
  const TemporaryFile file;
  const std::string link = file.path + ".link";
  fs::create_symlink(file.path, link);
  WriteKaldiObject(Parse("[ 0 ]"), link, false);
  fs::permissions(file.path, static_cast<fs::perms>(0640));
  WriteKaldiObject(Parse("[ 1 2 ]"), link, false);
  CHECK(fs::is_symlink(link));
  CHECK(fs::status(file.path).permissions() == static_cast<fs::perms>(0640));
  fs::remove(link);

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  std::string why;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    WriteKaldiObject(CuMatrix<float>(100, 100), file.path, true);
  } catch (const Error& error) {
    why = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  CHECK_THAT(why, Says("File too large"));
  CHECK(Values(Parse(Contents(file.path))) == Floats{1, 2});
}

TEST_CASE("a truncated or oversized file leaves the matrix as it was") {
  CuAllocatorOptions options;
  options.limit = 4 << 20;
  CuMemoryAllocator allocator(options);
  CuMatrix<float> m = Matrix(1, 2, {8, 9}, allocator);
  const TemporaryFile file;
  const auto read = [&](const std::string& bytes) {
    std::ofstream(file.path, std::ios::binary) << bytes;
    ReadKaldiObject(file.path, &m);
  };
  for (const char* name : {"matrix.txt", "matrix.bin", "CM.bin", "CM2.bin"}) {
    const std::string bytes = Contents(Path(name));
    const bool binary = bytes[0] == 0;
    for (std::size_t size = 0; size < bytes.size() - !binary; ++size) {
      std::istringstream in(bytes.substr(0, size));
      REQUIRE_THROWS_AS(m.Read(in, binary), InvalidArgument);
    }
    REFUSED(read(bytes + "1234"), "more data follows");
  }
  WriteKaldiObject(CuMatrix<float>(1100, 1100), file.path, true);
  CHECK_THROWS_AS(ReadKaldiObject(file.path, &m), OutOfMemory);
  CHECK(Values(m) == Floats{8, 9});
  CHECK(allocator.GetStats().live_blocks == 1);
}

}  // namespace
}  // namespace cucache::test
