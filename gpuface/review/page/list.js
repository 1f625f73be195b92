// The list of clips, or of spans to code. Only one page of rows is ever in the document, so its length hardly matters.

const PAGE_ROWS = 100;
const FLAG_NOTES = {
  short_clip: "Under 30 s, so its own calibration is weak",
  recalibrated: "The camera or the driver seems to have changed, so it was calibrated in several stretches",
  no_forward: "The direction of the road is unclear in some stretch, which then has no looks or glances",
  no_open_gap: "The gap of the open eyes is unclear in some stretch",
  frozen_video: "The picture is stuck at times",
  eyes_seldom_seen: "The eyes were seen for under half of the video",
  eyes_unclear: "At times shut eyes cannot be told from a look down. The doubtful queue has those times",
  glances_by_head: "Most glances were told by the head alone, as with sunglasses",
  low_frame_rate: "Under 10 frames a second at times, so blinks fall between frames",
  small_face: "The face is too small to measure, and may not be the driver's",
  second_person: "Another large face is in view: check that the right one was followed",
  guessed_rate: "The video states no frame rate, so nothing that depends on time is measured",
  weak_sample: "Another sample of the trip might give another forward",
  epochs_only: "Only some spans were analysed",
  own_settings: "Its settings differ from those of the rest of the folder",
  corrections_set_aside: "An earlier video of this name had corrections, which were set aside",
  copy: "The same video as another clip, whose verdicts it shares",
  earlier_results: "Its last run failed, so these are the results of an earlier one",
  old_rules: "An earlier release found its events: run gpuface events",
};

const percentText = (share) => `${(100 * share).toFixed(1)}%`;
const flagsOf = (clip) => clip?.measures?.flags?.split("; ").filter(Boolean) ?? [];
const flagNote = (flag) => `${flag}: ${FLAG_NOTES[flag] ?? "See the manual's page on results"}.`;
const flagNotes = (clip) => flagsOf(clip).map(flagNote).join("\n");
const measureColumn = (name, label, format = String) => ({ label, format, value: (clip) => clip.measures[name] });

// A column of numbers has a `format`.
const CLIP_COLUMNS = [
  { label: "Clip", value: (clip) => clip.title },
  { label: "Status", value: (clip) => [clip.status, clip.reason].filter(Boolean).join(": ") },
  { label: "Flags", value: (clip) => clip.measures.flags ?? "", note: flagNotes },
  measureColumn("video_s", "Length", (seconds) => clockText(1000 * seconds)),
  { label: "Doubtful", value: (clip) => clip.doubtfulSeconds, format: secondsText },
  measureColumn("head_share", "Head found", percentText),
  measureColumn("perclos", "PERCLOS", percentText),
  measureColumn("blinks_per_min", "Blinks a minute", (rate) => rate.toFixed(1)),
  measureColumn("long_closures", "Long closures"),
  measureColumn("yawns", "Yawns"),
  { group: "Head off road", ...measureColumn("looks_away", "Count") },
  { group: "Head off road", ...measureColumn("away_share", "Share", percentText) },
  { group: "Eyes off road", ...measureColumn("glances", "Count") },
  { group: "Eyes off road", ...measureColumn("eyes_off_road_s", "Time", secondsText) },
  { group: "Eyes off road", ...measureColumn("glance_longest_s", "Longest", secondsText) },
];
const SPAN_COLUMNS = [
  { label: "Span", value: (clip) => clip.title },
  { label: "Status", value: (clip) => (coding.finishing(clip) ? "finished" : clip.viewable ? "open" : "no picture") },
  { label: "Length", value: (clip) => (clip.end - clip.start) / 1000, format: secondsText },
  { label: "Events", value: (clip) => itemsOf(clip, []).filter((item) => !isStretch(item)).length, format: String },
];

const list = {
  state: { filter: "", sortPlace: -1, descending: false, page: 0 }, // the tab keeps it through a reload

  start() {
    this.columns = isCoding() ? SPAN_COLUMNS : CLIP_COLUMNS;
    this.stateKey = `gpuface-list:${location.pathname}`;
    Object.assign(this.state, attempt(() => JSON.parse(sessionStorage.getItem(this.stateKey))));
    for (const [group, columns] of Map.groupBy(this.columns, (column) => column.group ?? "")) {
      $("groups").append(element("th", group, { colSpan: columns.length }));
    }
    this.columns.forEach((column, sortPlace) => {
      const onclick = () => {
        const descending = sortPlace === this.state.sortPlace ? !this.state.descending : Boolean(column.format);
        this.change({ sortPlace, descending, page: 0 });
      };
      const heading = element("th", "", { className: column.format ? "" : "text" });
      $("columns").appendChild(heading).append(element("button", column.label, { onclick }));
    });
    $("filter").value = this.state.filter;
    $("filter").oninput = () => this.change({ filter: $("filter").value, page: 0 });
    $("previous-page").onclick = () => this.change({ page: this.state.page - 1 });
    $("next-page").onclick = () => this.change({ page: this.state.page + 1 });
  },

  change(state) {
    attempt(() => sessionStorage.setItem(this.stateKey, JSON.stringify({ ...this.state, ...state })));
    Object.assign(this.state, state);
    this.renderRows();
  },

  // The clips that pass the filter, in order. What was not seen goes last either way.
  clips() {
    const { filter, sortPlace, descending } = this.state;
    const holds = (clip, column) => !column.format && column.value(clip).toLowerCase().includes(filter.toLowerCase());
    const clips = overview.clips.filter((clip) => this.columns.some((column) => holds(clip, column)));
    const column = this.columns[sortPlace];
    if (!column) return clips;
    const compare = column.format ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
    const seen = clips.filter((clip) => column.value(clip) != null);
    seen.sort((one, other) => (descending ? -1 : 1) * compare(column.value(one), column.value(other)));
    return [...seen, ...clips.filter((clip) => column.value(clip) == null)];
  },

  renderRows() {
    const { sortPlace, descending } = this.state;
    const clips = this.clips();
    const first = this.state.page * PAGE_ROWS < clips.length ? this.state.page * PAGE_ROWS : 0;
    const shown = clips.slice(first, first + PAGE_ROWS);
    $("rows").replaceChildren(...shown.map((clip) => this.row(clip)));
    $("range").textContent = shown.length ? `${first + 1}–${first + shown.length} of ${clips.length}` : "None";
    $("previous-page").disabled = first === 0;
    $("next-page").disabled = first + shown.length >= clips.length;
    [...$("columns").children].forEach((heading, place) => {
      heading.ariaSort = place !== sortPlace ? "none" : descending ? "descending" : "ascending";
    });
    const flags = distinct(shown.flatMap(flagsOf)).sort();
    $("flag-notes").replaceChildren(...flags.map((flag) => element("li", flagNote(flag))));
  },

  row(clip) {
    const cells = this.columns.map((column) => {
      const value = column.value(clip);
      if (!column.format) return element("td", value, { className: "text", title: column.note?.(clip) ?? "" });
      return element("td", value == null ? "–" : column.format(value));
    });
    if (clip.viewable) cells[0].replaceChildren(element("a", clip.title, { href: `#clip=${clip.id}` }));
    const row = element("tr");
    row.append(...cells);
    return row;
  },

  render() {
    this.renderRows();
    if (isCoding()) return coding.renderList();
    for (const [tab, verb] of Object.entries({ doubtful: "check", disagreements: "settle" })) {
      const queue = queueOfAllClips(tab);
      const open = queue.filter((item) => item.isOpen(tab)).length;
      $(`open-${tab}`).textContent = `${TABS[tab]}: ${open} of ${queue.length} to ${verb}`;
      $(`open-${tab}`).disabled = !queue.length;
      $(`open-${tab}`).onclick = () => view.openQueue(tab);
    }
    const unmerged = actionCount(logbook.unmerged());
    const notes = [
      overview.isCut && "This page lists only the folder's first clips: choose others with gpuface review --clip.",
      doubtfulCutText(),
      unmerged && `These measures do not yet hold ${countText(unmerged, "verdict")} of yours.`,
    ];
    $("list-note").textContent = notes.filter(Boolean).join(" ");
  },
};
