policy_sources = files('growth_mapped.cc', 'growth_segments.cc', 'policy.cc', 'stitching.cc')
