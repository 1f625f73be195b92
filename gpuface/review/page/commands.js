// Starts the page, holds everything that the reviewer can do, and draws the page again after each change.
//
// A button names its command, and a key does what that button does. A command has
//   keys     the first is shown on the button
//   when     whether it can be done now
//   judges   it needs the reviewer's name, and ignores a double click's second half, which could hit the next item
//   repeats  a held key may repeat it

const REPLAY_MARGIN = 1000;
const KEY_NAMES = { " ": "space", escape: "esc", arrowleft: "←", arrowright: "→" };

const hasClip = () => Boolean(view.data);
const onItem = () => Boolean(view.selection());
const onEvent = () => onItem() && !isStretch(view.selection());
const onLook = () => onEvent() && hasDirection(view.selection().kind);
const onGlance = () => onEvent() && hasZone(view.selection().kind);
const onMarks = () => hasClip() && Boolean(view.marks);
const onOwnVerdict = () => !isCoding() && onItem() && view.selection().opinions.some(isMine);
const canFinish = () => isCoding() && player.canPlay() && !view.marks;
const takesKind = () => onEvent() || onMarks();
const following = (values, value) => values[(values.indexOf(value) + 1) % values.length];
const nextActivity = () => setKind(following(knownActivities(), view.selection()?.kind));
const nextDirection = () => setDirection(following(overview.directions, view.selection().direction));
const nextZone = () => chooseZone(following(knownZones(), view.selection().zone) ?? NEW_NAME);
const setDirection = (direction) => view.selection().restate({ direction });
const togglePlay = () => (player.isPlaying ? player.seek(player.frame) : player.play());
const save = () => (isCoding() ? coding.save() : saveCorrections(logbook.rows, fileName("corrections")));
const canDo = (command) => command.when?.() ?? true;
const commandButtons = () => document.querySelectorAll("button[data-command]");
const keyText = (key) => key.replace("shift+", "⇧").replace(/ |escape|arrow\w+/, (name) => KEY_NAMES[name]);

const COMMANDS = {
  accept: { keys: ["a"], when: () => onItem() && !isCoding(), judges: true, run: accept },
  reject: { keys: ["r"], when: onItem, judges: true, run: reject },
  withdraw: { keys: ["w"], when: onOwnVerdict, judges: true, run: withdraw },
  undo: { keys: ["u"], when: () => hasClip() && logbook.lastAction().length > 0, run: undo },
  finish: { keys: ["f"], when: canFinish, judges: true, run: () => coding.finish() },

  begin: { keys: ["b"], when: onEvent, judges: true, run: () => moveEdge("first", player.frame) },
  end: { keys: ["e"], when: onEvent, judges: true, run: () => moveEdge("last", player.frame) },
  nextActivity: { keys: ["6"], when: takesKind, judges: true, run: nextActivity },
  nextDirection: { keys: ["d"], when: onLook, judges: true, run: nextDirection },
  nextZone: { keys: ["z"], when: onGlance, judges: true, run: nextZone },

  markFirst: { keys: ["i"], when: hasClip, run: () => view.mark("first") },
  markLast: { keys: ["o"], when: hasClip, run: () => view.mark("last") },
  unmark: { keys: ["escape"], when: onMarks, run: () => view.choose(null) },
  rejectTracking: { keys: ["t"], when: onMarks, judges: true, run: rejectMarkedTracking },

  next: { keys: ["j", "arrowdown"], when: hasClip, repeats: true, run: () => view.step(1) },
  previous: { keys: ["k", "arrowup"], when: hasClip, repeats: true, run: () => view.step(-1) },
  play: { keys: [" "], when: () => player.canPlay(), run: togglePlay },
  replay: { keys: ["enter"], when: () => player.canPlay() && onItem(), run: replay },
  frameBack: { keys: ["arrowleft"], when: hasClip, repeats: true, run: () => player.seek(player.frame - 1) },
  frameOn: { keys: ["arrowright"], when: hasClip, repeats: true, run: () => player.seek(player.frame + 1) },
  secondBack: { keys: ["shift+arrowleft"], when: hasClip, repeats: true, run: () => player.skip(-1000) },
  secondOn: { keys: ["shift+arrowright"], when: hasClip, repeats: true, run: () => player.skip(1000) },
  zoomIn: { keys: ["+", "="], when: hasClip, run: () => timelines.zoom(1 / 3) },
  zoomOut: { keys: ["-"], when: hasClip, run: () => timelines.zoom(3) },

  save: { keys: ["s"], judges: true, run: save },
  saveStrays: { run: () => saveCorrections(logbook.strays, fileName("corrections-other-clips")) },
  saveVersion1: { run: saveVersion1Verdicts },
  signIn: { run: signIn },
  addKind: { run: () => coding.addKind() },
};

let clipById = null;

// overview.js calls this.
function overviewLoaded(data) {
  overview = data;
  document.body.className = overview.task;
  overview.clips.forEach((clip, place) => {
    // A clip's name could tell a blind coder which group it is in.
    Object.assign(clip, { number: place + 1, title: isCoding() ? `Span ${place + 1}` : clip.name });
  });
  clipById = new Map(overview.clips.map((clip) => [clip.id, clip]));
  logbook.start();
  list.start();
  timelines.start();
  player.start();
  startControls();

  addEventListener("keydown", pressKey);
  addEventListener("hashchange", () => view.fromAddress());
  addEventListener("resize", render);
  addEventListener("storage", () => {
    logbook.load();
    render();
  });
  // Unsaved work stays with this browser and this address, where it is easily left behind.
  addEventListener("beforeunload", (event) => {
    if (logbook.unsaved().length) event.preventDefault();
  });
  view.fromAddress();
}

function startControls() {
  overview.kinds.forEach((kind, place) => {
    const command = { keys: [`${place + 1}`], when: takesKind, judges: true, run: () => setKind(kind) };
    $("activities").before(choiceButton("kinds", kind, kindText(kind), command));
  });
  for (const direction of overview.directions) {
    const command = { when: onLook, judges: true, run: () => setDirection(direction) };
    $("directions").append(choiceButton("directions", direction, direction, command));
  }
  for (const [tab, name] of Object.entries(TABS)) {
    $("tabs").append(choiceButton("tabs", tab, name, { run: () => view.showTab(tab) }));
  }
  for (const button of commandButtons()) {
    const command = COMMANDS[button.dataset.command];
    button.onclick = (click) => press(command, click);
    if (command.keys) button.append(element("kbd", keyText(command.keys[0])));
  }

  for (const [menu, when, choose] of [[$("activity"), takesKind, chooseKind], [$("zone"), onGlance, chooseZone]]) {
    menu.onchange = () => {
      const { value } = menu;
      menu.blur();
      perform({ when, judges: true, run: () => choose(value) });
    };
  }
  $("all-clips").onchange = ({ target }) => {
    target.blur();
    view.allClips = target.checked;
    view.showTab(view.tab);
  };
  $("video").onclick = () => perform(COMMANDS.play);
}

// Makes one of a row of buttons.
function choiceButton(row, value, text, command) {
  const button = element("button", text);
  Object.assign(button.dataset, { command: `${row}:${value}`, value });
  COMMANDS[button.dataset.command] = command;
  return button;
}

function replay() {
  const { start, end } = view.selection();
  player.seek(view.clock.frames({ start: start - REPLAY_MARGIN, end }).first);
  player.play(end + REPLAY_MARGIN);
}

async function chooseKind(value) {
  const kind = value === NEW_NAME ? await askForKind() : value;
  if (kind && takesKind()) setKind(kind);
}

async function chooseZone(value) {
  const zone = value === NEW_NAME ? await askForZone() : value;
  if (zone && onGlance()) view.selection().restate({ zone });
}

async function signIn() {
  const unsaved = logbook.shelved().flatMap(({ key }) => shelf.get(key) ?? []).filter((row) => !row.saved);
  const others = distinct(unsaved.filter((row) => !isMine(row)).map((row) => row.reviewer));
  const hint = others.length ? `This browser also holds unsaved work by ${others.join(", ")}.` : "";
  const choices = distinct(logbook.shelved().map((one) => one.reviewer)).sort();
  const name = await ask("Your name, which goes with your work", { value: logbook.reviewer, choices, hint });
  if (name) logbook.signIn(name);
}

function press(command, click) {
  if (click.detail) click.currentTarget.blur(); // after the mouse, space must play and not press the button again
  if (!(command.judges && click.detail > 1)) perform(command);
}

function pressKey(event) {
  const key = event.key.toLowerCase();
  const isTyping = $("ask").open || event.target.matches("input, select");
  const pressesControl = (key === " " || key === "enter") && event.target.matches("a, button");
  if (isTyping || pressesControl || event.ctrlKey || event.metaKey || event.altKey) return;

  const withKey = (name) => Object.values(COMMANDS).find((command) => command.keys?.includes(name));
  const command = (event.shiftKey && withKey(`shift+${key}`)) || withKey(key);
  if (!command || !(view.clip || canDo(command))) return;
  event.preventDefault();
  if (!timelines.drag && (!event.repeat || command.repeats)) perform(command);
}

async function perform(command) {
  if (command.judges && !logbook.reviewer && canDo(command)) {
    player.seek(player.frame);
    await signIn();
  }
  if ((logbook.reviewer || !command.judges) && canDo(command)) {
    notify("");
    if (command.judges) logbook.load(); // another tab may have added rows
    const asking = command.run();
    if (asking instanceof Promise) await asking;
  }
  render();
}

function render() {
  $("list").hidden = Boolean(view.clip);
  $("clip").hidden = $("home").hidden = !view.clip;
  renderHeader();
  if (!view.clip) {
    list.render();
    return renderButtons();
  }
  view.update();
  view.toAddress();
  if (view.data) timelines.updateRows();
  renderCard();
  renderEntries();
  renderFrame();
}

function renderHeader() {
  const { clip } = view;
  document.title = clip ? clip.title : `gpuface ${isCoding() ? "coding" : "review"}: ${overview.title}`;
  $("title").textContent = $("title").title = document.title + (clip && isCoding() ? ` of ${clipById.size}` : "");
  $("flags").textContent = flagsOf(clip).join("; ");
  $("flags").title = flagNotes(clip);
  $("reviewer").textContent = logbook.reviewer ? `Name: ${logbook.reviewer}` : "Give your name";

  // The page cannot tell whether a download worked, so only a merge counts as safe.
  const unsaved = actionCount(logbook.unsaved());
  const unmerged = isCoding() ? 0 : actionCount(logbook.unmerged());
  const pending = unsaved ? ` (${unsaved} new)` : unmerged ? ` (${unmerged} not merged)` : "";
  $("save-text").textContent = `Save ${isCoding() ? "coding" : "corrections"}${pending}`;
  $("save").classList.toggle("unsaved", unsaved > 0);
  $("save-strays").hidden = isCoding() || logbook.strays.every((row) => row.saved);
  $("save-version-1").hidden = !version1Verdicts().length;
  $("not-kept").hidden = !shelf.unstored.size;
  $("new-address").hidden = location.protocol === "file:" || !logbook.beganEmpty;
}

function renderButtons() {
  for (const button of commandButtons()) button.disabled = !canDo(COMMANDS[button.dataset.command]);
}

function renderFrame() {
  const number = view.data?.shown ? "" : ` · frame ${player.frame}`; // an excerpt's frames are not the table's
  $("clock").textContent = view.data ? clockText(player.time(), 2) + (isCoding() ? "" : number) : "";
  $("play-text").textContent = player.isPlaying ? "Pause" : "Play";
  renderButtons();
  timelines.draw();
}

function frameChanged() {
  if (player.canPlay()) coding.reached = Math.max(coding.reached, player.time());
  if (view.hasLeftSelection() && !timelines.drag?.span) return view.select(null);
  if (view.placeIndex() !== shownPlace) renderEntries();
  renderFrame();
}

loadScript("overview.js", () => notify("overview.js is missing. Run gpuface review again."));
