// Elements, wording and spans of time, for all the other scripts. Every time on the page is in whole milliseconds.

let overview = null; // what overview.js holds
const isCoding = () => overview.task === "coding"; // blind, where the other task is correcting gpuface's events

const $ = (id) => document.getElementById(id);
// Names come from users' files, so they only ever enter the page as text.
const element = (tag, text = "", more = {}) => Object.assign(document.createElement(tag), { textContent: text }, more);
const notify = (text) => ($("notice").textContent = $("notice").title = text);
const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const distinct = (values) => [...new Set(values)];

// A subject is { kind, start, end }: what a verdict is about.
const subjectOf = ({ kind, start, end }) => ({ kind, start, end });
const keyOf = ({ kind, start, end }) => `${kind}:${start}:${end}`;
const overlap = (one, other) => Math.min(one.end, other.end) - Math.max(one.start, other.start);
const isStretch = ({ kind }) => kind === "tracking";
const hasDirection = (kind) => kind === "head_off_road" || kind === "eyes_off_road";
const hasZone = (kind) => kind === "eyes_off_road";
const family = (kind) => (kind === "long_closure" ? "blink" : kind);

// The query keeps a browser from using its cached copy of data that a merge has changed.
function loadScript(path, onerror) {
  const script = element("script", "", { src: `${path}?${Date.now()}`, onerror });
  script.onload = () => script.remove();
  document.body.append(script);
}

// A browser may forbid its storage. This then gives null.
function attempt(useStorage) {
  try {
    return useStorage();
  } catch {
    return null;
  }
}

// The first place at which `reached` holds, given that it holds from there on; `length` if there is none.
function firstPlace(length, reached) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Resolves to the text typed, or to "" if the dialog is cancelled. `problem` says what is wrong with a text.
function ask(question, { value = "", choices = [], hint = "", problem = () => "" }) {
  const typed = () => $("answer").value.trim().replace(/\s+/g, " ");
  $("question").textContent = question;
  $("answer-hint").textContent = hint;
  $("answer").value = value;
  $("answer").oninput = () => $("answer").setCustomValidity(problem(typed()));
  $("answer").setCustomValidity("");
  $("answer-choices").replaceChildren(...choices.map((choice) => element("option", choice)));
  $("ask").returnValue = "";
  $("ask").showModal();
  $("answer").select();
  $("cancel").onclick = () => $("ask").close();
  return new Promise((resolve) => {
    $("ask").onclose = () => {
      document.activeElement.blur();
      const answer = $("ask").returnValue ? typed() : "";
      resolve(choices.find((choice) => plainWord(choice) === plainWord(answer)) ?? answer);
    };
  });
}

// A kind has one name everywhere: that of events.csv.
const kindText = (kind) => (kind === "tracking" && isCoding() ? "cannot tell" : kind.replaceAll("_", " "));
const eventText = ({ kind, direction, zone }) => [kindText(kind), direction, zone].filter(Boolean).join(", ");
const lengthText = ({ start, end }) => (end - start < 1000 ? `${end - start} ms` : secondsText((end - start) / 1000));
const secondsText = (seconds) => `${seconds.toFixed(1)} s`;
const spanText = ({ start, end }) => `${clockText(start, 2)}–${clockText(end, 2)}`;
const countText = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const plainWord = (text) => text.toLowerCase().replaceAll("-", " ").trim().replace(/\s+/g, "_");
const secondsCell = (time) => (time / 1000).toFixed(3);

function clockText(time, decimals = 0) {
  const seconds = Number((time / 1000).toFixed(decimals));
  const hours = Math.floor(seconds / 3600);
  const minutes = Math.floor(seconds / 60) % 60;
  const rest = (seconds % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

// Hands the browser a CSV file, with a column for each field of the records. It does not say if the download worked.
function download(name, records) {
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  const text = rows.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" });
  element("a", "", { href: URL.createObjectURL(file), download: name }).click();
}

function csvCell(value) {
  let text = String(value);
  // The apostrophe keeps a spreadsheet from running a name as a formula; gpuface takes it off again.
  if (/^'*(\s*[-=+@]|[\t\r])/.test(text)) text = `'${text}`;
  return /[",;\s]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
