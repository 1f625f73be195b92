"""The names of a result folder's files. A clip's files are its name followed by a suffix."""

from enum import StrEnum

from gpuface.core.release import PROVENANCE_SUFFIX

STATUS = ".status.json"
EVENTS = ".events.csv"
MINUTES = ".minutes.csv"
STATES = ".states.parquet"
TRIP = ".trip.json"
FINDINGS = (EVENTS, MINUTES, STATES, TRIP)
EMBEDDINGS = ".embeddings.parquet"
CORRECTIONS = ".corrections.csv"

SUMMARY = "summary.csv"
DISAGREEMENTS = "disagreements.csv"
REVIEW_FOLDER = "review"
SET_ASIDE_FOLDER = "set-aside"
PRIVATE_FOLDER = ".gpuface"
INDEX = f"{PRIVATE_FOLDER}/index.sqlite"
FOLDER_CHOICES = f"{PRIVATE_FOLDER}/choices.json"


class Extra(StrEnum):
    """Files that later commands make from a clip's results. They go when its frame table changes."""

    OVERLAY = ".overlay.mp4"
    ANONYMOUS_OVERLAY = ".anonymous.mp4"
    OPENFACE = ".openface.csv"
    ELAN = ".eaf"
    STATES = ".states.csv"


DECISIONS = {EVENTS, STATES}
# These go when the decisions change. The review page still plays the plain overlay, and draws it again when asked.
SHOWING_DECISIONS = (Extra.ELAN, Extra.STATES, Extra.ANONYMOUS_OVERLAY)


def table_suffix(table_format: str) -> str:
    return f".frames.{table_format}"


def table_files(suffix: str) -> tuple[str, ...]:
    """The suffixes of the files that make up a frame table."""
    return (suffix, suffix + PROVENANCE_SUFFIX) if suffix.endswith(".csv") else (suffix,)
