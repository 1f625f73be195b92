"""Times in a user's sheet."""

from gpuface.sheets.sheet import Sheet

read_spans = Sheet.spans
read_times = Sheet.times
