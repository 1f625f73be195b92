// A clip's events and signals against time, and what the mouse does on them.

const COLOURS = new Map([
  ["blink", "#56b4f0"], ["long_closure", "#f05a28"], ["yawn", "#f0e442"],
  ["head_off_road", "#d68cc8"], ["eyes_off_road", "#3fd0a8"], ["tracking", "#8a93a3"],
]);
const colourOf = (kind) => COLOURS.get(kind) ?? "#f0a000";
const LANE_KINDS = { eyes: "blink", mouth: "yawn", head: "head_off_road", gaze: "eyes_off_road" }; // by first word
const INK = { text: "#eceef2", dim: "#a0a7b4", lane: "#22262e", guide: "#4a5160" };
const GUTTER = 150; // pixels left of the time axis, for names and readings
const AXIS_HEIGHT = 16;
const ROW_HEIGHT = 15; // of a family's events, where there are signals below them
const GRIP_PIXELS = 5; // how near the pointer must come to an edge or a thin event, and how far a drag must go
const MIN_SHOWN = 2000;
const UNSEEN = -32768;
const TICK_STEPS_S = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 6 * 3600];
const MIN_TICK_PIXELS = 80;

// A canvas with time running across it. The cost of drawing follows the frames in view, not the clip's length.
class Strip {
  constructor(canvas) {
    this.canvas = canvas;
  }

  // Clears the canvas, to show the span { start, end }.
  begin(span) {
    const { canvas } = this;
    Object.assign(this, { span, width: canvas.clientWidth, height: canvas.clientHeight });
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "12px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
  }

  timePerPixel = () => (this.span.end - this.span.start) / (this.width - GUTTER);
  x = (time) => GUTTER + (time - this.span.start) / this.timePerPixel();
  timeAt = (x) => this.span.start + (Math.max(GUTTER, Math.min(x, this.width)) - GUTTER) * this.timePerPixel();
  line = (time, top, height, colour) => this.box({ start: time, end: time }, top, height, colour);

  box({ start, end }, top, height, colour) {
    if (end < this.span.start || start > this.span.end) return;
    const left = Math.max(this.x(start), GUTTER);
    const right = Math.min(this.x(end), this.width);
    this.pen.fillStyle = colour;
    this.pen.fillRect(left, top, Math.max(right - left, 1.5), height);
  }

  text(words, x, y, colour = INK.dim, align = "left") {
    Object.assign(this.pen, { fillStyle: colour, textAlign: align });
    this.pen.fillText(words, x, y);
  }

  label(name, reading, y, colour) {
    this.text(name, 0, y, colour);
    this.text(reading, GUTTER - 8, y, INK.text, "right");
  }

  // Writes inside a box, if the words fit.
  caption(words, { start, end }, y) {
    const left = Math.max(this.x(start), GUTTER) + 5;
    if (left + this.pen.measureText(words).width < this.x(end)) this.text(words, left, y, "#000");
  }

  lane(lane, clock, top, height, colour) {
    const y = (value) => {
      const share = (value - lane.bottom) / (lane.top - lane.bottom);
      return top + 1 + (1 - Math.max(0, Math.min(share, 1))) * (height - 2);
    };
    this.box(this.span, top, height, INK.lane);
    this.box(this.span, y(lane.guide), 1, INK.guide);

    const { pen } = this;
    pen.beginPath();
    let pixel = null; // the column being drawn, and its extremes so far
    const lastFrame = clock.frameAt(this.span.end);
    for (let frame = clock.frameAt(this.span.start); frame <= lastFrame; frame++) {
      const level = lane.hundredths[frame];
      if (level === UNSEEN || clock.starts[frame] > clock.ends[frame - 1]) pixel = null;
      if (level === UNSEEN) continue;
      const x = Math.round(Math.max(this.x(clock.middle(frame)), GUTTER));
      // Within a pixel only new extremes are drawn, so a blink stays visible with two hours in view.
      if (pixel?.x === x && level >= pixel.low && level <= pixel.high) continue;
      if (!pixel) pen.moveTo(x - 1, y(level / 100));
      pen.lineTo(x, y(level / 100));
      if (pixel?.x !== x) pixel = { x, low: level, high: level };
      pixel.low = Math.min(pixel.low, level);
      pixel.high = Math.max(pixel.high, level);
    }
    Object.assign(pen, { strokeStyle: colour, lineWidth: 1, lineJoin: "bevel" });
    pen.stroke();
  }

  axis(top, height) {
    const fits = (seconds) => 1000 * seconds >= MIN_TICK_PIXELS * this.timePerPixel();
    const step = 1000 * (TICK_STEPS_S.find(fits) ?? TICK_STEPS_S.at(-1));
    const lastTime = this.timeAt(this.width - MIN_TICK_PIXELS / 2);
    for (let time = Math.ceil(this.span.start / step) * step; time < lastTime; time += step) {
      this.line(time, top, 5, INK.guide);
      this.text(clockText(time, step < 1000 ? 1 : 0), this.x(time) + 4, top + height / 2);
    }
  }
}

const timelines = {
  detail: new Strip($("detail")),
  whole: new Strip($("whole")),
  families: [], // one for each row of events
  length: 30_000, // of the time shown in detail
  from: 0,
  drag: null, // { x, family, frame, edges, span }; it has a span once it has moved

  start() {
    const { detail, whole } = this;
    detail.canvas.onpointerdown = (pointer) => this.grab(pointer);
    detail.canvas.onpointermove = (pointer) => this.move(pointer);
    detail.canvas.onpointerup = () => this.release();
    detail.canvas.onpointercancel = () => (this.drag = null);
    whole.canvas.onpointerdown = whole.canvas.onpointermove = (pointer) => {
      if (view.data && pointer.buttons === 1 && pointer.offsetX >= GUTTER) this.seek(whole.timeAt(pointer.offsetX));
    };
  },

  open(lanes) {
    this.lanes = lanes.map((lane) => ({ ...lane, hundredths: unpack(lane.hundredths, Int16Array) }));
    Object.assign(this, { from: 0, drag: null, families: [] });
  },

  // A row stays until the clip is closed, so that the others do not move under the pointer.
  updateRows() {
    const kinds = [...(isCoding() ? coding.lookedFor() : overview.kinds), ...view.events().map((item) => item.kind)];
    this.families = distinct([...this.families, ...kinds.map(family)]);
    const room = this.detail.canvas.clientHeight - AXIS_HEIGHT;
    const fitting = this.lanes.length ? Math.min(ROW_HEIGHT, (0.6 * room) / this.families.length) : Infinity;
    this.rowHeight = Math.min(fitting, room / Math.max(this.families.length, 1));
  },

  zoom(factor) {
    const { start, end } = view.clock.whole;
    this.length = Math.max(MIN_SHOWN, Math.min(this.length, end - start) * factor);
    this.from = -Infinity;
  },

  // The time shown in detail. It stays where it is until the frame leaves it.
  shownSpan() {
    const { start, end } = view.clock.whole;
    const length = Math.min(this.length, end - start);
    const time = player.time();
    if (time < this.from || time > this.from + length) this.from = time - length / 2;
    this.from = Math.max(start, Math.min(this.from, end - length));
    return { start: this.from, end: this.from + length };
  },

  seek: (time) => player.seek(view.clock.frameAt(time)),
  familyAt: (pointer) => timelines.families[Math.floor(pointer.offsetY / timelines.rowHeight)],

  // Each { item, edge } within reach of the pointer: the selection's if it has any there, or else the nearest first.
  edgesAt(pointer) {
    const distance = ({ time }) => Math.abs(pointer.offsetX - this.detail.x(time));
    const items = view.events().filter((item) => !item.gone && family(item.kind) === this.familyAt(pointer));
    const edges = items.flatMap((item) => [
      { item, edge: "first", time: item.start },
      { item, edge: "last", time: item.end },
    ]);
    const near = edges.filter((one) => distance(one) <= GRIP_PIXELS).sort((a, b) => distance(a) - distance(b));
    const { item } = near.find((one) => one.item.key === view.selected) ?? near[0] ?? {};
    return near.filter((one) => one.item === item);
  },

  grab(pointer) {
    if (!view.data || pointer.button !== 0 || pointer.offsetX < GUTTER) return;
    this.detail.canvas.setPointerCapture(pointer.pointerId);
    const time = this.detail.timeAt(pointer.offsetX);
    const frame = view.clock.frameAt(time);
    this.drag = { x: pointer.offsetX, family: this.familyAt(pointer), frame, edges: this.edgesAt(pointer) };
    if (!this.drag.family) this.seek(time);
  },

  move(pointer) {
    const { drag, detail } = this;
    if (!view.data) return;
    detail.canvas.style.cursor = (drag?.edges ?? this.edgesAt(pointer)).length ? "ew-resize" : "";
    if (!drag) return;
    const time = detail.timeAt(pointer.offsetX);
    if (!drag.family) return this.seek(time);
    if (!drag.span && Math.abs(pointer.offsetX - drag.x) < GRIP_PIXELS) return;
    // Both edges of a thin event are within reach, and the drag's direction chooses between them.
    const outward = pointer.offsetX < drag.x ? "first" : "last";
    if (drag.edges.length > 1) drag.edges = drag.edges.filter(({ edge }) => edge === outward);

    const frame = view.clock.frameAt(time);
    const [{ item, edge } = {}] = drag.edges;
    const { first, last } = item ? view.clock.frames(item) : { first: drag.frame, last: drag.frame };
    if (edge === "first") drag.span = view.clock.span(Math.min(frame, last), last);
    else if (edge === "last") drag.span = view.clock.span(first, Math.max(frame, first));
    else drag.span = view.clock.span(Math.min(frame, first), Math.max(frame, last));
    player.seek(edge ? drag.span[edge] : frame);
  },

  release() {
    const { drag } = this;
    this.drag = null;
    if (!drag?.family) return;
    const [{ item, edge } = {}] = drag.edges;
    if (!drag.span) {
      player.seek(drag.frame);
      view.select(this.eventAt(drag.family, this.detail.timeAt(drag.x))?.key ?? null);
    } else if (item) {
      perform({ judges: true, run: () => moveEdge(edge, drag.span[edge], item) });
    } else {
      view.choose(null, { first: drag.span.first, last: drag.span.last });
      render();
    }
  },

  // The nearest event within reach. Of several at that place, a standing one comes first, and then the shortest.
  eventAt(itsFamily, time) {
    const distance = (item) => Math.max(item.start - time, time - item.end, 0);
    const reach = GRIP_PIXELS * this.detail.timePerPixel();
    const near = view.events().filter((item) => family(item.kind) === itsFamily && distance(item) <= reach);
    const order = (a, b) => distance(a) - distance(b) || a.gone - b.gone || a.end - a.start - (b.end - b.start);
    return near.sort(order)[0];
  },

  draw() {
    $("timelines").classList.toggle("loading", !view.data);
    if (!view.data) return;
    this.drawDetail(this.shownSpan());
    this.drawWhole(this.shownSpan());
  },

  drawDetail(shown) {
    const { detail, lanes, rowHeight } = this;
    detail.begin(shown);
    const height = detail.height - AXIS_HEIGHT;
    this.drawEvents(detail, rowHeight);
    this.families.forEach((kind, place) => {
      const name = kind === "blink" ? "blink, long closure" : kindText(kind).slice(0, 22);
      detail.label(name, "", (place + 0.5) * rowHeight, colourOf(kind));
    });

    const lanesTop = this.families.length * rowHeight;
    const pitch = (height - lanesTop) / lanes.length;
    lanes.forEach((lane, place) => {
      const top = lanesTop + place * pitch + 2;
      const colour = COLOURS.get(LANE_KINDS[lane.name.split(" ")[0]]) ?? INK.dim;
      detail.lane(lane, view.clock, top, pitch - 2, colour);
      detail.label(lane.name, readingOf(lane, player.frame), top + pitch / 2, colour);
    });
    detail.axis(height, AXIS_HEIGHT);

    for (const span of view.unseenSpans) detail.box(span, 0, height, "#7a2a2a88");
    if (isCoding()) {
      const margins = [{ start: shown.start, end: view.clip.start }, { start: view.clip.end, end: shown.end }];
      for (const margin of margins.filter(({ start, end }) => start < end)) detail.box(margin, 0, height, "#000a");
    }
    const selected = view.selection();
    if (selected) detail.box(selected, 0, height, "#ffffff1c");
    for (const time of selected && !isStretch(selected) ? [selected.start, selected.end] : []) {
      const grip = { start: time - 1.5 * detail.timePerPixel(), end: time + 1.5 * detail.timePerPixel() };
      detail.box(grip, this.families.indexOf(family(selected.kind)) * rowHeight - 1, rowHeight + 1, "#ffffff");
    }
    const marked = this.drag?.span ?? (view.marks && view.markedSpan());
    if (marked) detail.box(marked, 0, height, "#f0a00044");
    detail.line(view.clock.middle(player.frame), 0, height, "#ffffff");
  },

  drawWhole(shown) {
    const { whole } = this;
    const { start, end } = view.clock.whole;
    whole.begin({ start, end });
    this.drawEvents(whole, whole.height / this.families.length);
    whole.label(isCoding() ? "whole span" : "whole clip", clockText(end - start), whole.height / 2, INK.dim);
    if (shown.end - shown.start < end - start) whole.box(shown, 0, whole.height, "#ffffff38");
    whole.line(view.clock.middle(player.frame), 0, whole.height, "#ffffff");
  },

  drawEvents(strip, rowHeight) {
    this.families.forEach((_, place) => strip.box(strip.span, place * rowHeight, rowHeight - 1, INK.lane));
    for (const item of view.items.filter((one) => overlap(one, strip.span) > 0 && !isStretch(one))) {
      const top = this.families.indexOf(family(item.kind)) * rowHeight;
      strip.box(item, top, rowHeight - 1, colourOf(item.kind) + (item.gone ? "38" : ""));
      if (strip !== this.detail || item.gone || !hasDirection(item.kind)) continue;
      strip.line(item.start, top, rowHeight - 1, INK.lane); // parts it from a glance that it touches
      strip.caption(item.zone || item.direction, item, top + rowHeight / 2);
    }
  },
};

function readingOf(lane, frame) {
  const level = lane.hundredths[frame];
  if (level === UNSEEN) return "unseen";
  return lane.unit ? `${Math.round(level / 100)}${lane.unit}` : (level / 100).toFixed(2);
}
