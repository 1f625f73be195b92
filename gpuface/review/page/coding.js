// Blind coding. Each of the page's clips is a span with no items, to which the coder adds events as a reviewer would.
// A row of the kind "coded" says that a span is finished, and its `lookedFor` for which kinds it was watched.

const LOOKED_FOR_KEY = "gpuface-looked-for";
const WATCHED_SLACK = 500; // how near its end a span must have been seen before it can be finished

const coding = {
  reached: 0, // the latest time that has been on screen in the open span
  lookedFor: () => shelf.get(LOOKED_FOR_KEY) ?? overview.kinds,
  finishing: (clip) => new Item(clip, { kind: "coded", start: clip.start, end: clip.end }).verdict, // or null
  unfinished: () => overview.clips.filter((clip) => clip.viewable && !coding.finishing(clip)),

  lookFor(kind, isTicked) {
    const others = this.lookedFor().filter((other) => other !== kind);
    shelf.set(LOOKED_FOR_KEY, isTicked ? [...others, kind] : others);
  },

  finish() {
    const { clip } = view;
    if (!this.finishing(clip) && this.reached < Math.min(clip.end, view.clock.starts.at(-1)) - WATCHED_SLACK) {
      return notify("Watch the span to its end first.");
    }
    const row = verdictOn({ kind: "coded", start: clip.start, end: clip.end }, "accept");
    logbook.give(clip, [{ ...row, lookedFor: this.lookedFor() }]);
    const next = this.unfinished().find((other) => other.number > clip.number) ?? this.unfinished()[0];
    if (next) return view.show(next, null);
    location.hash = "";
    notify("Every span is finished. Save your coding.");
  },

  save() {
    const finished = overview.clips.filter((clip) => this.finishing(clip));
    if (!finished.length) return notify(`This browser holds no span that you finished ${addressText()}.`);
    const name = fileName("coding");
    download(name, finished.flatMap((clip) => this.cellsOf(clip)));
    logbook.markSaved(finished.flatMap((clip) => logbook.rowsIn(clip)));
    const begun = this.unfinished().filter((clip) => itemsOf(clip, []).length).length;
    const leftOut = begun ? ` It leaves out ${countText(begun, "unfinished span")}.` : "";
    const held = `${countText(finished.length, "span")} finished ${addressText()}`;
    notify(`Check that your browser has saved ${name}, with ${held}.${leftOut}`);
  },

  // A span's rows in the coding file: the time watched, then the coder's events as far as they lie in it.
  cellsOf(clip) {
    const watched = ["coded", ...this.finishing(clip).lookedFor.map((kind) => `coded_${kind}`)];
    const rows = watched.map((kind) => ({ kind, start: clip.start, end: clip.end, direction: "", zone: "" }));
    for (const item of itemsOf(clip, []).filter((one) => overlap(one, clip) > 0)) {
      const kind = isStretch(item) ? "unseen" : item.kind;
      const before = rows.findLast((row) => row.kind === kind);
      const [start, end] = [Math.max(item.start, clip.start), Math.min(item.end, clip.end)];
      if (before?.end > start) before.end = Math.max(before.end, end); // events of a kind that overlap are one
      else rows.push({ kind, start, end, direction: item.direction, zone: item.zone });
    }
    return rows.map(({ kind, start, end, direction, zone }) => {
      const times = { start_s: secondsCell(start), end_s: secondsCell(end) };
      return { clip: clip.name, kind, ...times, direction, zone, coder: logbook.reviewer };
    });
  },

  renderList() {
    const left = this.unfinished().length;
    $("open-span").textContent = `Code: ${left} of ${countText(overview.clips.length, "span")} to go`;
    $("open-span").disabled = !left;
    $("open-span").onclick = () => (location.hash = `clip=${this.unfinished()[0].id}`);
    $("closure-length").textContent = overview.longClosureSeconds;
    const kinds = distinct([...overview.kinds, ...knownActivities(), ...this.lookedFor()]);
    $("looked-for").replaceChildren(...kinds.map((kind) => this.tickBox(kind)));
  },

  tickBox(kind) {
    const box = element("input", "", { type: "checkbox", checked: this.lookedFor().includes(kind) });
    box.onchange = () => this.lookFor(kind, box.checked);
    const label = element("label", ` ${kindText(kind)}`);
    label.prepend(box);
    return label;
  },

  async addKind() {
    const kind = await askForKind();
    if (kind) this.lookFor(kind, true);
  },
};
