// The two panels beside the picture: the card for what is being judged, and the list of events or the queue.
// The card's buttons come before its text, and no text above them wraps, so a click never moves a button.

const MAX_SHOWN_ENTRIES = 200; // around the reviewer's place, so that a key press costs the same in any trip
const NEW_NAME = "…"; // the value of a menu's last choice
const STRETCH_QUESTIONS = {
  "low confidence": "The fit of the face is unsure here. Does it follow the driver's face?",
  "eyes unclear": "gpuface cannot tell shut eyes from a look down here. If you can, mark the frames and add the event.",
  "head with no face": "A head was found, but no face. That is right if the face is turned away or covered.",
  "no head": "No head was found. That is right if the driver is out of view.",
};

function renderCard() {
  const item = view.selection();
  const words = cardWords(item);
  $("card-title").textContent = $("card-title").title = words.title;
  $("card-facts").textContent = $("card-facts").title = words.facts ?? "";
  $("card-question").textContent = words.question ?? "";
  $("card-effect").textContent = words.effect ?? "";
  $("card-effect").classList.toggle("warning", Boolean(words.warns));
  $("card").style.borderColor = item ? colourOf(item.kind) : "";

  $("verdicts").hidden = !item;
  $("marked").hidden = !view.marks;
  $("kinds").hidden = !takesKind();
  $("edges").hidden = $("aims").hidden = !onEvent();
  for (const button of $("kinds").querySelectorAll("button")) button.ariaPressed = button.dataset.value === item?.kind;
  for (const button of $("directions").children) button.ariaPressed = button.dataset.value === item?.direction;
  if (takesKind()) fillMenu($("activity"), knownActivities(), item?.kind, "activity", kindText);
  if (onEvent()) fillMenu($("zone"), knownZones(), item.zone, "zone", String);
  $("zone").disabled = !onGlance();
  $("opinions").replaceChildren(...(item && !isCoding() ? opinionRows(item) : []));
}

function fillMenu(menu, values, current, noun, textOf) {
  const options = values.map((value) => element("option", textOf(value), { value }));
  const heading = element("option", noun, { value: "", disabled: true });
  menu.replaceChildren(heading, ...options, element("option", `New ${noun}…`, { value: NEW_NAME }));
  menu.value = values.includes(current) ? current : "";
  menu.ariaPressed = Boolean(menu.value);
}

function cardWords(item) {
  if (!view.data) return { title: "Loading…" };
  const span = view.marks ? view.markedSpan() : item;
  if (!span) return idleWords();
  const facts = `${spanText(span)} · ${lengthText(span)}`;
  if (view.marks) return { title: "marked span", facts, question: "Choose a kind to add an event here." };
  const allFacts = [facts, confidenceText(item)].filter(Boolean).join(" · ");
  if (!isStretch(item)) return { title: eventText(item), facts: allFacts, ...eventEffect(item) };
  if (isCoding()) return { title: kindText(item.kind), facts, effect: "This time is left out of your coding." };
  return {
    title: item.data.reason ? `tracking: ${item.data.reason}` : "tracking",
    facts,
    question: STRETCH_QUESTIONS[item.data.reason] ?? "Is the tracking right here?",
    effect: `Accepting changes nothing. Rejecting makes this time unseen: ${unseenEffect(item)}.`,
    warns: true,
  };
}

function confidenceText({ kind, data }) {
  return data.confidence === undefined || kind !== data.kind ? "" : `confidence ${data.confidence.toFixed(2)}`;
}

function eventEffect(item) {
  if (item.gone) return { effect: "It is rejected, so it is not counted. Accepting brings it back." };
  if (unseenStatus(item)) return { effect: "Its time in rejected tracking is not counted, unless you accept it." };
  const others = view.events().filter((other) => other !== item && !other.gone && overlap(item, other) > 0);
  const twin = others.find((other) => family(other.kind) === family(item.kind));
  if (twin) return { effect: `It overlaps another ${kindText(twin.kind)}, and the two count as one.`, warns: true };
  if (isCoding()) return {};
  const look = hasDirection(item.kind) && others.find((other) => hasDirection(other.kind));
  return { effect: look ? `The ${kindText(look.kind)} at this time is judged apart.` : "" };
}

function idleWords() {
  const adding = "To add an event, mark its first and last frame, or drag over an empty part of its row.";
  if (isCoding()) {
    const question = `Watch the span, and add every ${coding.lookedFor().map(kindText).join(", ")}. Then finish it.`;
    const effect = `${adding} The dark time at its ends is only there to be seen. The wheel enlarges the picture.`;
    return { title: coding.finishing(view.clip) ? "This span is finished" : "Code this span", question, effect };
  }
  if (view.finished) {
    const skipped = view.entries.some((item) => item.isOpen(view.tab));
    return { title: "End of the list", facts: tallyText(), question: skipped ? "Next goes to the skipped." : "" };
  }
  const question = "Press Next, or click an item in the list or an event in the timelines.";
  return { title: "Nothing is selected", question, effect: adding };
}

function opinionRows(item) {
  const rivalRow = (rival) => opinionRow(rival, `added ${kindText(rival.newKind)} here: accept or reject each`);
  const rows = item.opinions.map((opinion) => {
    const canSettle = item.disputed && item.opinions.length > 1;
    const note = opinion.final ? " (final word)" : canSettle && opinion === item.verdict ? " (stands)" : "";
    const row = opinionRow(opinion, opinionText(opinion) + note);
    const agree = { when: onItem, judges: true, run: () => agreeWith(opinion) };
    if (canSettle) row.append(element("button", "Make final", { onclick: (click) => press(agree, click) }));
    return row;
  });
  return [...rows, ...(item.disputed ? item.data.rivals.map(rivalRow) : [])];
}

function opinionText(opinion) {
  if (opinion.action === "reject") return "rejected";
  const { newKind: kind, newStart: start, newEnd: end } = opinion;
  const what = opinion.action === "relabel" ? kindText(kind) : verdictText(opinion);
  const times = start === opinion.start && end === opinion.end ? "" : spanText({ start, end });
  const aim = [hasDirection(kind) && opinion.direction, hasZone(kind) && opinion.zone];
  return [what, times, ...aim].filter(Boolean).join(", ");
}

function opinionRow({ reviewer, given }, said) {
  const row = element("li", "", { title: given > 1e9 ? new Date(given).toLocaleString() : "" });
  row.append(element("b", reviewer || "unnamed"), element("span", said));
  return row;
}

let shownPlace = -1; // the place in the list when it was last drawn

function renderEntries() {
  for (const button of $("tabs").children) button.ariaPressed = button.dataset.value === view.tab;
  $("scope").hidden = view.tab === "events";
  $("all-clips").checked = view.allClips;
  $("tally").textContent = tallyText();
  $("queue-note").textContent = view.tab === "doubtful" && view.allClips ? doubtfulCutText() : "";

  const { entries } = view;
  const place = (shownPlace = view.placeIndex());
  const first = Math.max(0, Math.min(place - MAX_SHOWN_ENTRIES / 2, entries.length - MAX_SHOWN_ENTRIES));
  const stop = Math.min(first + MAX_SHOWN_ENTRIES, entries.length);
  const rows = entries.slice(first, stop).map(entryRow);
  rows[view.selectedIndex() - first]?.setAttribute("aria-selected", "true");
  rows[place - first]?.setAttribute("aria-current", "true");

  const moreRow = (text, index) => element("li", text, { className: "more", onclick: () => view.goTo(entries[index]) });
  const earlier = first > 0 ? [moreRow(`${first} earlier…`, first - 1)] : [];
  const later = stop < entries.length ? [moreRow(`${entries.length - stop} more…`, stop)] : [];
  $("entries").replaceChildren(...earlier, ...rows, ...later);
  rows[place - first]?.scrollIntoView({ block: "nearest" });
}

function entryRow(item) {
  const row = element("li", "", { onclick: () => view.goTo(item) });
  row.classList.toggle("gone", item.gone || unseenStatus(item) === "unseen");
  row.style.borderColor = colourOf(item.kind);
  const name = `${item.data.reason ?? eventText(item)} · ${lengthText(item)}`;
  const notes = [view.tab !== "events" && view.allClips && item.clip.name, confidenceText(item)].filter(Boolean);
  row.append(element("time", clockText(item.start, 1)), element("span", name), statusOf(item));
  row.append(element("small", notes.join(" · ")));
  return row;
}

// Says whether rejected tracking takes all of a found event, a part, or ("") none.
function unseenStatus(item) {
  if (item.verdict || isStretch(item) || item.clip !== view.clip) return "";
  const lost = view.unseenSpans.reduce((sum, span) => sum + Math.max(overlap(item, span), 0), 0);
  return lost >= item.end - item.start ? "unseen" : lost ? "cut" : "";
}

function statusOf(item) {
  const { verdict } = item;
  if (isCoding()) return element("em");
  if (item.disputed) return element("em", "disputed", { className: "disputed" });
  if (!verdict) return element("em", unseenStatus(item), { className: "reject" });
  const who = verdict.reviewer && !isMine(verdict) ? ` (${verdict.reviewer})` : "";
  return element("em", verdictText(verdict) + who, { className: verdict.action });
}

function tallyText() {
  const { entries, tab } = view;
  if (isCoding()) return countText(view.events().length, "event");
  if (!entries.length) return view.data ? "None" : "";
  const done = entries.filter((item) => !item.isOpen(tab)).length;
  if (tab === "disagreements") return `${done} of ${entries.length} settled`;
  const rejected = entries.filter((item) => item.verdict?.action === "reject").length;
  return `${done} of ${entries.length} checked, ${rejected} rejected`;
}

function doubtfulCutText() {
  const total = overview.clips.reduce((sum, clip) => sum + (clip.doubtfulCount ?? 0), 0);
  const queued = overview.clips.reduce((sum, clip) => sum + (clip.doubtful?.length ?? 0), 0);
  if (total <= queued) return "";
  const held = `${queued.toLocaleString("en")} of ${countText(total, "doubtful item")}`;
  return `The queue of all clips holds the worst ${held}, and at most 50 of a clip. A clip's own queue has all.`;
}
