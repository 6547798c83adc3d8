// Matrices and vectors with the interface of Kaldi's cudamatrix, allocated
// through cucache.
//
//   cucache::CuMatrix<float> a(rows, inner), b(inner, cols), c(rows, cols);
//   c.AddMatMat(1, a, cucache::kNoTrans, b, cucache::kNoTrans, 0);
//
// An operation is queued on the stream of the object that it changes, and waits
// for the device only if a value comes back to the host. Bad shapes, ranges and
// files throw InvalidArgument and change nothing. Threads may share an object
// as they would a standard container.
#pragma once

#include "cucache/matrix/common.h"
#include "cucache/matrix/cu_array.h"
#include "cucache/matrix/cu_device.h"
#include "cucache/matrix/cu_matrix.h"
#include "cucache/matrix/cu_vector.h"
#include "cucache/matrix/files.h"
#include "cucache/matrix/temporaries.h"
