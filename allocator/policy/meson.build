policy_sources = files('growth.cc', 'policy.cc', 'stitching.cc')
