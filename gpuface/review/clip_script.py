"""A clip's script for the page, and a digest of it that spares finding the events again after each merge."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpuface.behaviour.verdicts import Span
from gpuface.core.files import atomic_path, short_hash
from gpuface.core.release import VERSION
from gpuface.review.page_data import Json, clip_data, stretch_data, write_call
from gpuface.review.pictures import has_uneven_rate
from gpuface.review.queue import QueuedSpan, audit_stretches, covered_seconds, doubtful_stretches
from gpuface.store.clip import StoredClip

MAX_DOUBTFUL_PER_CLIP = 50  # in the queue of all clips
AUDIT_LENGTH, AUDIT_LENGTH_IN_ONE_CLIP = 50, 5


@dataclass(frozen=True)
class Digest:
    """What the list and the queues of all clips need. Like the script, it does not depend on corrections."""

    made_from: str
    doubtful: list[QueuedSpan]
    audit: list[QueuedSpan]
    doubtful_s: float
    uneven_rate: bool


def write_clip_script(clip: StoredClip, path: Path) -> Digest:
    found = clip.find(corrections=())
    doubtful = doubtful_stretches(found.signals, found.events)
    audit = audit_stretches(found.signals, clip.content_id, AUDIT_LENGTH)
    data = clip_data(found, clip.settings()) | {
        "id": path.stem,
        "doubtful": [stretch_data(stretch) for stretch in doubtful],
        "audit": [stretch_data(stretch) for stretch in audit[:AUDIT_LENGTH_IN_ONE_CLIP]],
    }
    digest = Digest(
        made_from=_made_from(clip),
        doubtful=doubtful[:MAX_DOUBTFUL_PER_CLIP],
        audit=audit,
        doubtful_s=covered_seconds(doubtful),
        uneven_rate=has_uneven_rate(found.states.time_s),
    )
    digest_path = path.with_suffix(".json")
    digest_path.unlink(missing_ok=True)  # if we are stopped here, it must not vouch for the new script
    write_call(path, "clipLoaded", data)
    with atomic_path(digest_path) as temporary:
        temporary.write_text(json.dumps(asdict(digest)))
    return digest


def current_digest(clip: StoredClip, path: Path) -> Digest | None:
    """That of the script at `path`, unless the clip's table or settings have changed since."""
    try:
        fields = json.loads(path.with_suffix(".json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if fields["made_from"] != _made_from(clip) or not path.exists():
        return None
    queues = {name: [_stretch(one) for one in fields[name]] for name in ("doubtful", "audit")}
    return Digest(**fields | queues)


def _stretch(fields: Json) -> QueuedSpan:
    return replace(QueuedSpan(**fields), span=Span(*fields["span"]))


def _made_from(clip: StoredClip) -> str:
    return short_hash(f"{VERSION} {clip.table_id} {clip.settings().model_dump_json()}")
