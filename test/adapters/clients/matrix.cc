#include <cucache/matrix.h>

#include "check.h"

int main() {
  cucache::CuMatrix<float> matrix(3, 4);
  matrix.Set(2);
  CHECK(matrix(2, 3) == 2);
}
