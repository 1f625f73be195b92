// The things to judge, and what a reviewer can say of them.
//
// The page has two rules. A verdict is on one item and changes no other. Of the verdicts on an item, the newest stands.
// review/site.py gives each item as a subject with any of
//   found, direction, zone, confidence   whether gpuface found it, and as what
//   doubt, reason                        how doubtful it is, and why
//   rows                                 the merged rows on it
//   rivals                               there if it is disputed: the events that others added in its place
//   replacedBy                           the items whose verdicts stand in its place

class Item {
  constructor(clip, data) {
    Object.assign(this, { clip, data, key: keyOf(data), subject: subjectOf(data) });
    const merged = data.rows ?? [];
    const mergedNames = new Set(merged.map((row) => rowName(row)));
    const own = distinct([data, ...merged].map(keyOf)).flatMap((key) => logbook.rowsOn(clip, key));
    const unmerged = own.filter((row) => !mergedNames.has(rowName(row)));
    this.rows = notTakenBack([...merged, ...unmerged].sort(byTime));
    this.opinions = lastWords(this.rows);
    this.verdict = this.opinions.at(-1) ?? null;
    this.exists = Boolean(data.found || this.verdict);
    this.gone = this.verdict?.action === "reject" && !isStretch(data);
    this.disputed = Boolean(data.rivals) && !(this.verdict?.final && unmerged.includes(this.verdict));

    // The item as it now is. A rejected one is as it last was, so that accepting it brings that back.
    // Its `aim` outlasts a relabelling as a kind that has none.
    const stated = this.gone ? this.rows.findLast((row) => !["reject", "undo"].includes(row.action)) : this.verdict;
    const { newKind, newStart, newEnd, direction, zone } = stated || verdictOn(data, "accept");
    Object.assign(this, { kind: newKind, start: newStart, end: newEnd });
    this.aim = { direction: direction || data.direction || "", zone: zone || data.zone || "" };
    this.direction = hasDirection(newKind) ? this.aim.direction : "";
    this.zone = hasZone(newKind) ? this.aim.zone : "";
  }

  isOpen(tab) {
    return tab === "disagreements" ? this.disputed : !this.verdict;
  }

  // Says that the item is there, with `change` made to it.
  restate(change = {}) {
    const stated = { newKind: this.kind, newStart: this.start, newEnd: this.end, ...this.aim, ...change };
    const sameKind = this.rows.some((row) => row.action === "add") ? "add" : "accept";
    const action = stated.newKind === this.subject.kind ? sameKind : "relabel";
    if (hasZone(stated.newKind)) stated.zone ||= defaultZone();
    this.give({ ...verdictOn(this.subject, action), ...stated });
  }

  // A verdict in the queue of disagreements is a final word, above all that the reviewer can see. It stays one when
  // its reviewer changes it.
  give(verdict, isFinal = view.tab === "disagreements" && Boolean(this.data.rivals)) {
    const highest = Math.max(0, ...this.opinions.filter((row) => !isMine(row)).map((row) => Number(row.final)));
    const kept = this.verdict && isMine(this.verdict) ? Number(this.verdict.final) : 0;
    logbook.give(this.clip, [{ ...verdict, final: isFinal ? highest + 1 : kept }]);
  }
}

// Each reviewer's last word among an item's rows, oldest first. An undo that names no row withdraws.
function lastWords(rows) {
  const latest = new Map();
  for (const row of rows) {
    latest.delete(personNamed(row.reviewer));
    if (row.action !== "undo") latest.set(personNamed(row.reviewer), row);
  }
  return [...latest.values()];
}

// A clip's items in order of time, given those in its script. The reviewer's own rows name the rest.
function itemsOf(clip, given) {
  const named = new Set(given.flatMap((data) => [data, ...(data.rows ?? [])]).map(keyOf));
  const own = new Map(logbook.rowsIn(clip).map((row) => [keyOf(row), subjectOf(row)]));
  const added = [...own.values()].filter((one) => !named.has(keyOf(one)) && !["audit", "coded"].includes(one.kind));
  const items = [...given, ...added].map((data) => new Item(clip, data));
  const judged = new Set(items.filter((item) => item.verdict).map((item) => item.key));
  const isReplaced = (item) => !item.verdict && item.data.replacedBy?.some((other) => judged.has(keyOf(other)));
  const listed = items.filter((item) => item.exists && !isReplaced(item) && !(item.gone && isCoding()));
  return listed.sort((one, other) => one.start - other.start || one.key.localeCompare(other.key));
}

function accept() {
  const item = view.selection();
  const holdsIt = item.verdict && isMine(item.verdict) && item.verdict.action !== "reject";
  if (!holdsIt || (item.disputed && view.tab === "disagreements")) item.restate();
  view.goOn();
}

function reject() {
  const item = view.selection();
  if (isCoding()) {
    item.give(verdictOn(item.subject, "undo"));
    return notify(`Removed ${kindText(item.kind)} at ${spanText(item)}.`);
  }
  notify(`Rejected ${kindText(item.kind)} at ${spanText(item)}${isStretch(item) ? `: ${unseenEffect(item)}` : ""}.`);
  item.give(verdictOn(item.subject, "reject"));
  view.goOn();
}

// The final word on a disagreement: this opinion was right.
function agreeWith(opinion) {
  view.selection().give(opinion, true);
  view.goOn();
}

function withdraw() {
  const own = new Map(view.selection().rows.filter(isMine).map((row) => [keyOf(row), verdictOn(row, "undo")]));
  logbook.give(view.clip, [...own.values()]);
}

function undo() {
  const rows = logbook.lastAction();
  const [row] = rows;
  const clip = logbook.clipOf(row).video === view.clip.video ? view.clip : logbook.clipOf(row);
  logbook.give(clip, rows.map((one) => ({ ...verdictOn(one, "undo"), undoes: one.given })));
  view.update();
  view.goTo({ clip, key: keyOf(row) });
  notify(`Undone: ${kindText(row.newKind)} at ${spanText(row)}, ${verdictText(row)}.`);
}

function setKind(kind) {
  if (view.marks) addMarked(kind);
  else if (kind !== view.selection().kind) view.selection().restate({ newKind: kind });
  if (isCoding() && !coding.lookedFor().includes(kind)) {
    coding.lookFor(kind, true); // or else it would count only in the spans that have it
    notify(`From now on, mark every ${kindText(kind)} too, or untick it under All spans.`);
  }
}

function moveEdge(edge, frame, item = view.selection()) {
  const before = view.clock.frames(item);
  const { first, last } = { ...before, [edge]: frame };
  if (first > last) return notify("An event cannot end before it begins.");
  const { start, end } = view.clock.span(first, last);
  if (frame !== before[edge]) item.restate({ newStart: start, newEnd: end });
  view.select(item.key);
}

// Adds an event on the marked frames and selects it. If they meet an event of its family, that one grows instead.
function addMarked(kind) {
  const others = view.events().filter((item) => !item.gone && family(item.kind) === family(kind));
  let { first, last } = view.markedSpan();
  if (hasZone(kind)) {
    // One glance can follow another at once, so a single frame that they share stays the older one's.
    if (first < last && others.some((item) => view.clock.frames(item).last === first)) first += 1;
    if (first < last && others.some((item) => view.clock.frames(item).first === last)) last -= 1;
  }
  const span = view.clock.span(first, last);
  const met = others.find((item) => overlap(item, span) >= (hasZone(kind) ? 1 : 0));
  if (met) {
    const newKind = span.end - span.start > met.end - met.start ? kind : met.kind;
    met.restate({ newKind, newStart: Math.min(met.start, span.start), newEnd: Math.max(met.end, span.end) });
    notify(`Joined to the ${kindText(met.kind)} that was there.`);
    return view.select(met.key);
  }
  // Another item may once have had this kind and these times. A millisecond tells the two apart and takes no frame.
  const subject = { kind, start: span.start, end: span.end };
  const used = new Set([...view.data.items, ...logbook.rowsIn(view.clip)].map(keyOf));
  while (used.has(keyOf(subject))) subject.end -= 1;
  logbook.give(view.clip, [{ ...verdictOn(subject, "add"), zone: hasZone(kind) ? defaultZone() : "" }]);
  notify(`Added ${kindText(kind)} at ${spanText(span)}.`);
  view.select(keyOf(subject));
}

function rejectMarkedTracking() {
  const subject = subjectOf({ ...view.markedSpan(), kind: "tracking" });
  notify(`${spanText(subject)} is now unseen time${isCoding() ? "" : `: ${unseenEffect(subject)}`}.`);
  logbook.give(view.clip, [verdictOn(subject, "reject")]);
  view.select(keyOf(subject));
}

// What becomes of the found events in a stretch whose tracking is rejected.
function unseenEffect(stretch) {
  const met = view.events().filter((item) => !item.verdict && overlap(item, stretch) > 0);
  const kinds = [...Map.groupBy(met, (item) => kindText(item.kind))];
  const counts = kinds.map(([kind, its]) => (its.length > 1 ? `${its.length} × ${kind}` : kind));
  return met.length ? `it cuts or removes ${counts.join(", ")}` : "it changes no event";
}

// The last of the config's zones is that of glances outside all the others. A blind coder is given no answer.
const defaultZone = () => (!isCoding() && view.data.zones.at(-1)) || "";
// Reviewers may have named zones and kinds of their own in these rows.
const knownRows = () => [...(view.data?.items.flatMap((data) => data.rows ?? []) ?? []), ...logbook.rows];
const knownZones = () => distinct([...view.data.zones, ...knownRows().map((row) => row.zone).sort()]).filter(Boolean);

function knownActivities() {
  const offered = [...overview.activities, ...(view.data?.activities ?? overview.studyActivities ?? [])];
  const named = knownRows().flatMap((row) => [row.newKind, ...(row.lookedFor ?? [])]);
  const others = [...overview.kinds, "tracking", "audit", "coded"];
  return distinct([...offered, ...named]).filter((kind) => !others.includes(kind));
}

async function askForZone() {
  const hint = "Up to 64 letters, digits, spaces, - and _";
  const problem = (name) => (/^[\p{L}\p{N}_][\p{L}\p{N}_ -]*$/u.test(name) ? "" : hint);
  return ask("Name of the zone", { choices: knownZones(), hint, problem });
}

async function askForKind() {
  const hint = "Up to 64 letters, digits and spaces, beginning with a letter";
  const problem = (name) => {
    const kind = plainWord(name);
    if (overview.kinds.includes(kind)) return "";
    if (new RegExp(`^(${overview.takenNames})$`).test(kind)) return "gpuface uses this name for something else";
    return /^\p{L}[\p{L}\p{N}_]{0,63}$/u.test(kind) ? "" : hint;
  };
  return plainWord(await ask("Name of the activity", { hint, problem }));
}

function verdictText(row) {
  const moved = row.newStart !== row.start || row.newEnd !== row.end;
  const texts = { reject: "rejected", add: "added", undo: "withdrawn", relabel: `was ${kindText(row.kind)}` };
  return texts[row.action] ?? (moved ? "moved" : "accepted");
}
