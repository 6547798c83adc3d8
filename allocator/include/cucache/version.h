/* The release that these headers belong to. */
#pragma once

#define CUCACHE_VERSION_MAJOR 0
#define CUCACHE_VERSION_MINOR 2
#define CUCACHE_VERSION_PATCH 0

/* For comparisons: 1.2.3 is 10203. */
#define CUCACHE_VERSION                                          \
  (CUCACHE_VERSION_MAJOR * 10000 + CUCACHE_VERSION_MINOR * 100 + \
   CUCACHE_VERSION_PATCH)
