"""What gpuface writes: tables, exports, overlays and the review page."""

FORMAT_VERSION = 1  # of the result tables
PROVENANCE_SUFFIX = ".json"  # added to the name of a CSV table, which has no place for metadata
