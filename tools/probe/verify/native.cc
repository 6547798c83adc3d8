// cucache-verify.
#include "tools/probe/verify/native.h"

namespace verify {

cudaStream_t NativeClient::OpenStream() {
  const std::lock_guard lock(mutex_);
  const Form form = forms_[turn_++ % forms_.size()];
  cudaStream_t stream = form == Form::kThreadDefault ? cudaStreamPerThread
                        : form == Form::kLegacy      ? cudaStreamLegacy
                                                     : NewStream();
  Opened& opened = opened_[stream];
  switch (form) {
    case Form::kStream:
      opened.name = opened.wrapper.emplace(allocator_, stream);
      break;
    case Form::kRaw:
    case Form::kLegacy:
      opened.name = stream;
      break;
    case Form::kSynchronous:
      opened.name = cucache::StreamRef::Synchronous();
      break;
    case Form::kDeferred:
      opened.name = cucache::StreamRef::Deferred();
      break;
    case Form::kThreadDefault:
      opened.name = cucache::StreamRef::ThreadDefault();
      break;
    case Form::kNone:
      break;
  }
  return stream;
}

void NativeClient::CloseStream(cudaStream_t stream) {
  if (stream == cudaStreamPerThread || stream == cudaStreamLegacy) return;
  {
    const std::lock_guard lock(mutex_);
    opened_.erase(stream);
  }
  if (allocator_.options().long_lived_streams) allocator_.ForgetStream(stream);
  Client::CloseStream(stream);
}

// The forms that cover the whole device need not be told.
void NativeClient::RecordStream(void* pointer, cudaStream_t stream) {
  const cucache::StreamRef name = NameOf(stream);
  if (name.handle() != nullptr || stream == cudaStreamPerThread) {
    allocator_.RecordStream(pointer, name);
  }
}

cucache::StreamRef NativeClient::NameOf(cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  return opened_.at(stream).name;
}

void NativeClient::Finish(Checker& checker, const std::string& name) {
  allocator_.SelfCheck();
  const cucache::CuAllocatorStats stats = allocator_.GetStats();
  using std::to_string;
  checker.Finish(
      name, " on " + std::string(Name(stats.source)) + "; " +
                to_string(stats.hits) + " hits, " + to_string(stats.misses) +
                " misses, " + to_string(stats.fences) + " fences, " +
                to_string(stats.waits) + " waits; at most " +
                cucache::FormatBytes(stats.peak_held_bytes) + " held and " +
                cucache::FormatBytes(stats.peak_in_use_bytes) + " in use");
}

namespace {

void VerifyEachForm(Checker& checker, Fault fault) {
  using enum Form;
  const std::pair<const char*, std::vector<Form>> cases[] = {
      {"Stream", {kStream}},
      {"raw streams", {kRaw}},
      {"default streams", {kThreadDefault}},
      {"legacy and raw streams", {kLegacy, kRaw}},
      {"all of those", {kStream, kRaw, kThreadDefault, kLegacy}},
      {"Synchronous and Deferred", {kSynchronous, kDeferred}},
      {"no stream", {kNone}},
  };
  for (const auto& [name, forms] : cases) {
    NativeClient client(forms);
    RunRandomTest(client, checker, fault);
    client.Finish(checker, name);
  }
}

}  // namespace
}  // namespace verify

int main(int argc, char** argv) {
  return verify::RunJob(argc, argv,
                        {{"streams", verify::VerifyEachForm},
                         {"graphs", verify::VerifyPlainGraphs},
                         {"graph-scopes", verify::VerifyGraphScopes},
                         {"graph-pools", verify::VerifyGraphPools},
                         {"aliases", verify::VerifyAliases},
                         {"stitching", verify::VerifyStitching}});
}
