// Python's call stacks, for traces. The wheel serves every version of Python,
// so this declares the few functions that it needs, which have not changed
// since 3.10 and which the interpreter itself supplies.
#include "cucache/stacks.h"

#include <sys/types.h>

#include <memory>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct PyObject;
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void Py_IncRef(PyObject*);
[[gnu::weak]] void Py_DecRef(PyObject*);
[[gnu::weak]] void* PyGILState_GetThisThreadState();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int);
[[gnu::weak]] void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
[[gnu::weak]] void PyErr_Restore(PyObject*, PyObject*, PyObject*);
[[gnu::weak]] void PyErr_Clear();
[[gnu::weak]] PyObject* PyEval_GetFrame();
[[gnu::weak]] PyObject* PyFrame_GetCode(PyObject*);
[[gnu::weak]] int PyFrame_GetLineNumber(PyObject*);
[[gnu::weak]] PyObject* PyObject_GetAttrString(PyObject*, const char*);
[[gnu::weak]] const char* PyUnicode_AsUTF8AndSize(PyObject*, ssize_t*);
[[gnu::weak]] PyObject* PyFrame_GetBack(PyObject*);
}
// NOLINTEND(readability-identifier-naming)

namespace {

using Reference = std::unique_ptr<PyObject, void (*)(PyObject*)>;

// Holds the GIL, and keeps any exception that is being raised.
class InPython {
 public:
  InPython() { PyErr_Fetch(&type_, &value_, &traceback_); }
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;
  ~InPython() {
    PyErr_Restore(type_, value_, traceback_);
    PyGILState_Release(state_);
  }

 private:
  const int state_ = PyGILState_Ensure();
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

std::string TextOf(const Reference& object, const char* attribute) {
  const Reference value(PyObject_GetAttrString(object.get(), attribute),
                        Py_DecRef);
  const char* text =
      value ? PyUnicode_AsUTF8AndSize(value.get(), nullptr) : nullptr;
  if (text != nullptr) return text;
  PyErr_Clear();  // A file's name need not be UTF-8.
  return "<unknown>";
}

std::vector<std::string> ReadPythonStack(std::size_t depth) {
  std::vector<std::string> frames;
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) {
    return frames;
  }
  const InPython in_python;
  Reference frame(PyEval_GetFrame(), Py_DecRef);
  Py_IncRef(frame.get());
  while (frame && frames.size() < depth) {
    const Reference code(PyFrame_GetCode(frame.get()), Py_DecRef);
    frames.push_back(TextOf(code, "co_filename") + ":" +
                     std::to_string(PyFrame_GetLineNumber(frame.get())) + " " +
                     TextOf(code, "co_name"));
    frame.reset(PyFrame_GetBack(frame.get()));
  }
  return frames;
}

}  // namespace

extern "C" void cucachePythonUseStacks() {
  cucache::SetStackReader(ReadPythonStack);
}
