from gpuface.store.identity import stamp_of as stamp_of
