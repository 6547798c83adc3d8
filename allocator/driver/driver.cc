#include "cucache/driver.h"

#include "cucache/error.h"

namespace cucache {

void Driver::Throw(Status status, const char* action) const {
  throw DriverError(status,
                    std::string("cannot ") + action + ": " + Describe(status));
}

}  // namespace cucache
