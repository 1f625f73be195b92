"""From a clip to rows: the survey, following the driver, and the GPU server."""
