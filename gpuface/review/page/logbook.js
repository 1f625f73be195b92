// The reviewer's own rows, in the browser's storage and in the corrections file that store/corrections.py reads.
// They are kept by the video's content, so they follow it through a renamed or copied folder, and are only added to.
//
// A row is a subject with
//   action, newKind, newStart, newEnd, direction, zone   what the reviewer says is there
//   reviewer, given, final, undoes                       who said it and when; see the corrections file
//   video, clip, saved                                   its video and that one's name; whether a file has held it

const REVIEWER_KEY = "gpuface-reviewer";

// The same text for "anna" and "Anna", and for "01" and "1".
const personNamed = (name) => name.toLowerCase().replace(/^0+(?=\d+$)/, "");
const isMine = (row) => personNamed(row.reviewer) === personNamed(logbook.reviewer);
const rowName = (row, given = row.given) => `${given} ${keyOf(row)} ${personNamed(row.reviewer)}`;
const byTime = (one, other) => one.given - other.given;
const actionCount = (rows) => new Set(rows.map((row) => row.given)).size;
const fileName = (opening) => `${opening}-${logbook.reviewer.replace(/[^\p{L}\p{N}]+/gu, "-")}.csv`;
const addressText = () => (location.protocol === "file:" ? "with the page opened from disk" : `at ${location.host}`);

// The browser's storage. Where that is forbidden or full, values last until the page closes.
const shelf = {
  unstored: new Map(),

  get(key) {
    if (this.unstored.has(key)) return this.unstored.get(key);
    return attempt(() => JSON.parse(localStorage.getItem(key)));
  },

  set(key, value) {
    try {
      localStorage.setItem(key, JSON.stringify(value));
      this.unstored.delete(key);
    } catch {
      this.unstored.set(key, value);
    }
  },

  keys: () => distinct([...(attempt(() => Object.keys(localStorage)) ?? []), ...shelf.unstored.keys()]),
};

const logbook = {
  reviewer: "",
  rows: [], // the reviewer's on this page's clips, oldest first
  strays: [], // the reviewer's on videos that this page does not list

  start() {
    this.prefix = isCoding() ? "gpuface-coding:" : "gpuface-verdicts:";
    const clips = overview.clips.filter((clip) => clip.viewable);
    this.clipOfVideo = new Map(clips.toReversed().map((clip) => [clip.video, clip]));
    // An earlier release kept rows under a shorter id. One that fits two videos belongs to neither.
    for (const [id, fitting] of Map.groupBy(this.clipOfVideo.values(), (clip) => clip.formerIds?.[0])) {
      if (id && fitting.length === 1 && !this.clipOfVideo.has(id)) this.clipOfVideo.set(id, fitting[0]);
    }
    // A tab keeps its reviewer through a reload, whoever has signed in to another tab since.
    this.signIn(attempt(() => sessionStorage.getItem(REVIEWER_KEY)) || shelf.get(REVIEWER_KEY) || "");
  },

  signIn(reviewer) {
    this.reviewer = reviewer;
    shelf.set(REVIEWER_KEY, reviewer);
    attempt(() => sessionStorage.setItem(REVIEWER_KEY, reviewer));
    this.load();
    this.beganEmpty = !this.rows.length;
  },

  // Whose rows this browser holds on which videos: { key, video, reviewer }.
  shelved() {
    const keys = shelf.keys().filter((key) => key.startsWith(this.prefix));
    return keys.map((key) => ({ key, ...JSON.parse(key.slice(this.prefix.length)) }));
  },

  load() {
    const rowsUnder = ({ key, video }) => (shelf.get(key) ?? []).map((row) => ({ ...row, video }));
    const mine = this.shelved().filter(isMine).flatMap(rowsUnder).sort(byTime);
    this.rows = mine.filter((row) => this.clipOf(row));
    this.strays = mine.filter((row) => !this.clipOf(row));
    this.byVideo = Map.groupBy(this.rows, (row) => this.clipOf(row).video);
    this.bySubject = Map.groupBy(this.rows, (row) => `${this.clipOf(row).video} ${keyOf(row)}`);
  },

  clipOf: (row) => logbook.clipOfVideo.get(row.video),
  rowsIn: (clip) => logbook.byVideo.get(clip.video) ?? [],
  rowsOn: (clip, key) => logbook.bySubject.get(`${clip.video} ${key}`) ?? [],
  unsaved: () => logbook.rows.filter((row) => !row.saved),

  // The rows of one action share a time, by which undo knows them.
  give(clip, verdicts) {
    // It is later than all that the reviewer has seen, even if this computer's clock is behind.
    let given = Math.max(Date.now(), (this.rows.at(-1)?.given ?? 0) + 1, (clip.merged?.at(-1) ?? 0) + 1);
    if (given % 1000 === 0) given += 1; // a merge takes a whole second for a time that a spreadsheet has rounded
    const stamp = { reviewer: this.reviewer, given, clip: clip.name, saved: false };
    const key = this.prefix + JSON.stringify({ video: clip.video, reviewer: this.reviewer });
    // The stored rows are read afresh, since another tab may have added some.
    shelf.set(key, [...(shelf.get(key) ?? []), ...verdicts.map((verdict) => ({ ...verdict, ...stamp }))]);
    this.load();
  },

  // The rows of the reviewer's last action that is not undone.
  lastAction() {
    const live = notTakenBack(this.rows);
    return live.filter((row) => row.given === live.at(-1).given);
  },

  unmerged() {
    const merged = new Set([...this.byVideo.keys()].flatMap((video) => this.clipOfVideo.get(video).merged));
    return this.rows.filter((row) => !merged.has(row.given));
  },

  markSaved(rows) {
    const videos = new Set(rows.map((row) => row.video));
    for (const { key } of this.shelved().filter((one) => isMine(one) && videos.has(one.video))) {
      shelf.set(key, shelf.get(key).map((row) => ({ ...row, saved: true })));
    }
    this.load();
  },
};

// The rows, less each undo that names a row, and that row.
function notTakenBack(rows) {
  const undone = new Set(rows.filter((row) => row.undoes !== null).map((row) => rowName(row, row.undoes)));
  return rows.filter((row) => row.undoes === null && !undone.has(rowName(row)));
}

// A verdict that changes nothing about its subject.
function verdictOn({ kind, start, end }, action) {
  const outcome = { newKind: kind, newStart: start, newEnd: end, direction: "", zone: "" };
  return { action, kind, start, end, ...outcome, final: 0, undoes: null };
}

// Merging a row twice changes nothing, so each file holds them all.
function saveCorrections(rows, name) {
  if (!rows.length) return notify(`This browser holds no verdicts that you gave ${addressText()}.`);
  download(name, rows.map(cellsOf));
  logbook.markSaved(rows);
  const held = `${countText(actionCount(rows), "verdict")} given ${addressText()}`;
  notify(`Check that your browser has saved ${name}, with ${held}. Then: gpuface events DIR --corrections ${name}`);
}

function cellsOf(row) {
  const said = [row.action, row.kind, row.start, row.end, row.newKind, row.newStart, row.newEnd];
  const seal = crc32([...said, row.direction, row.zone, Number(row.final), row.undoes ?? 0].join());
  return {
    clip: logbook.clipOf(row)?.name ?? row.clip ?? row.video,
    action: row.action,
    kind: row.kind,
    start_s: secondsCell(row.start),
    end_s: secondsCell(row.end),
    new_kind: row.action === "relabel" ? row.newKind : "",
    direction: row.direction,
    zone: row.zone,
    new_start_s: row.newStart === row.start ? "" : secondsCell(row.newStart),
    new_end_s: row.newEnd === row.end ? "" : secondsCell(row.newEnd),
    reviewer: row.reviewer,
    given_at: new Date(row.given).toISOString(),
    final: row.final > 1 ? row.final : row.final ? "true" : "",
    undoes: row.undoes === null ? "" : `v${row.undoes}`,
    video: row.video,
    id: [`v${row.given}`, row.kind, row.start, row.end, seal, row.reviewer].join("-"),
    format_version: 3,
  };
}

// As zlib's, in eight hexadecimal digits.
function crc32(text) {
  let crc = -1;
  for (const byte of new TextEncoder().encode(text)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return (~crc >>> 0).toString(16).padStart(8, "0");
}

// Verdicts that the page of release 0.1 left unsaved in this browser. They name no video, so they are not shown.
const version1Verdicts = () => (shelf.get(overview.version1Key) ?? []).filter((row) => row.unsaved);

function saveVersion1Verdicts() {
  const cells = ({ clip, action, kind, start, end, newKind, direction }) =>
    ({ clip, action, kind, start_s: start, end_s: end, new_kind: newKind, direction });
  download("corrections-earlier.csv", version1Verdicts().map(cells));
}
