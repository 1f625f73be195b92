// Where the reviewer is: the clip, the list beside it, the place in that list, and what is selected.
// All of it is kept in the address, so a reload comes back to it.

const TABS = { events: "Events", doubtful: "Doubtful", disagreements: "Disagreements" };
const NEAR = 2000; // the selection is dropped when the frame on screen is further from it than this
const worstFirst = (one, other) => other.data.doubt - one.data.doubt;

// Each clip's script calls this.
function clipLoaded(data) {
  if (data.id === view.clip?.id) view.loaded(data);
}

const view = {
  clip: null,
  data: null, // of the clip; null while it loads, so that nothing unseen is judged
  clock: null,
  items: [], // of the clip
  itemByKey: new Map(),
  unseenSpans: [], // the items whose tracking stands rejected
  entries: [], // the items of the list
  tab: "events",
  allClips: false,
  places: {}, // by tab: the { clip, key } of the entry that the reviewer has come to
  selected: null, // the key of the item that keys and buttons act on; it can be an event beside the queue
  marks: null, // { first, last } frames of a span to add; either may be null
  finished: false, // no entry after the last verdict is open

  fromAddress() {
    const address = new URLSearchParams(location.hash.slice(1));
    const clip = clipById.get(address.get("clip"));
    if (!clip?.viewable) {
      player.close();
      Object.assign(this, { clip: null, data: null, selected: null, marks: null });
      return render();
    }
    this.tab = Object.hasOwn(TABS, address.get("tab")) ? address.get("tab") : "events";
    this.allClips = address.has("all");
    const [placeId, key] = address.get("place")?.split(" ") ?? [];
    this.places = { [this.tab]: { clip: clipById.get(placeId), key } };
    this.show(clip, address.get("selected"));
  },

  toAddress() {
    const address = new URLSearchParams({ clip: this.clip.id, tab: this.tab });
    const place = this.places[this.tab];
    if (this.allClips) address.set("all", "1");
    if (place?.clip) address.set("place", `${place.clip.id} ${place.key}`);
    if (this.selected) address.set("selected", this.selected);
    if (location.hash !== `#${address}`) history.replaceState(null, "", `#${address}`);
  },

  openQueue(tab) {
    const entries = queueOfAllClips(tab);
    const entry = entries.find((item) => item.isOpen(tab)) ?? entries[0];
    history.pushState(null, "", `#clip=${entry.clip.id}`);
    Object.assign(this, { tab, allClips: true, places: { [tab]: entry } });
    this.show(entry.clip, entry.key);
  },

  show(clip, key) {
    this.choose(key);
    if (clip !== this.clip) {
      Object.assign(this, { clip, data: null });
      player.open(clip);
      loadScript(`clips/${clip.id}.js`, () => player.cover("This clip's data is missing. Run gpuface review again."));
    }
    this.update();
    if (this.data) this.seekToSelection();
    render();
  },

  loaded(data) {
    this.data = data;
    player.clock = this.clock = new FrameClock(data);
    coding.reached = 0;
    timelines.open(data.lanes);
    this.show(this.clip, this.selected);
  },

  // Makes the items again, after any change of verdicts.
  update() {
    this.items = this.data ? itemsOf(this.clip, this.data.items) : [];
    this.itemByKey = new Map(this.items.map((item) => [item.key, item]));
    this.unseenSpans = this.items.filter((item) => isStretch(item) && item.verdict?.action === "reject");
    this.entries = this.listEntries();
  },

  listEntries() {
    const { items, tab } = this;
    if (tab === "events") return items.filter((item) => !isStretch(item) || item.verdict?.action === "reject");
    if (this.allClips) return queueOfAllClips(tab);
    if (tab === "disagreements") return items.filter((item) => item.data.rivals);
    return items.filter((item) => item.data.doubt).sort(worstFirst);
  },

  events: () => view.items.filter((item) => !isStretch(item)),
  selection: () => view.itemByKey.get(view.selected) ?? null,
  indexOf: (place) => view.entries.findIndex((entry) => entry.clip === place?.clip && entry.key === place.key),
  selectedIndex: () => view.indexOf({ clip: view.clip, key: view.selected }),
  markedSpan: () => view.clock.span(view.marks.first ?? view.marks.last, view.marks.last ?? view.marks.first),

  // A queue keeps the reviewer's place. In the list of events it is the selection, or else the last event begun.
  placeIndex() {
    if (this.tab !== "events") return this.indexOf(this.places[this.tab]);
    if (this.selectedIndex() >= 0) return this.selectedIndex();
    return firstPlace(this.entries.length, (place) => this.entries[place].start > player.time()) - 1;
  },

  goTo({ clip, key }) {
    if (this.indexOf({ clip, key }) >= 0) this.places[this.tab] = { clip, key };
    this.show(clip, key);
  },

  // Selects an item of this clip, and brings the picture to it if it is elsewhere. A queue keeps its place.
  select(key) {
    this.choose(key);
    this.update();
    if (this.hasLeftSelection()) this.seekToSelection();
    render();
  },

  // Keys must act on what is on screen, so playing on past the selection leaves it at once.
  hasLeftSelection() {
    const item = this.selection();
    const reach = player.playsOn() ? 0 : NEAR;
    return Boolean(item) && (player.time() < item.start - NEAR || player.time() >= item.end + reach);
  },

  showTab(tab) {
    this.tab = tab;
    this.choose(null);
    render();
  },

  // Goes to the next or previous entry. After a look at something else, the place itself comes first.
  step(by) {
    const place = this.placeIndex();
    const strayed = place >= 0 && place !== this.selectedIndex();
    const isPending = (item) => (this.tab === "events" ? item.end > player.time() : item.isOpen(this.tab));
    const firstOpen = this.entries.findIndex((item) => item.isOpen(this.tab));
    let next = strayed && (by < 0 || isPending(this.entries[place])) ? place : place + by;
    if (by > 0 && firstOpen >= 0 && (this.finished || (place < 0 && this.tab !== "events"))) next = firstOpen;
    if (this.entries[next]) this.goTo(this.entries[next]);
  },

  // After a verdict, goes to the next entry that has none. At the end nothing stays selected, so that one key too
  // many judges nothing.
  goOn() {
    this.update();
    const next = this.entries.slice(Math.max(this.placeIndex(), 0)).find((item) => item.isOpen(this.tab));
    if (next) this.goTo(next);
    else Object.assign(this, { selected: null, finished: true });
  },

  seekToSelection() {
    const item = this.selection();
    if (!item) return player.seek(player.frame);
    // The middle of an event shows it best; a stretch is watched from its start.
    const { first, last } = this.clock.frames(item);
    player.seek(isStretch(item) ? first : (first + last) >> 1);
  },

  mark(edge) {
    const marks = { first: null, last: null, ...this.marks, [edge]: player.frame };
    const crossed = marks.first !== null && marks.last !== null && marks.first > marks.last;
    this.choose(null, crossed ? { first: null, last: null, [edge]: player.frame } : marks);
  },

  // There are marks or a selection, but never both.
  choose(selected, marks = null) {
    Object.assign(this, { selected, marks, finished: false });
  },
};

// Settled disagreements stay until the next merge, so that a final word does not move the rest of the queue.
function queueOfAllClips(tab) {
  const field = tab === "doubtful" ? "doubtful" : "disputed";
  const items = overview.clips.flatMap((clip) => (clip[field] ?? []).map((data) => new Item(clip, data)));
  return tab === "doubtful" ? items.sort(worstFirst) : items;
}
