// Elements, wording and spans of time, for all the other scripts. Every time on the page is in whole milliseconds.
"use strict";

let overview = null; // what overview.js holds
const isCoding = () => overview.task === "coding"; // blind, where the other task is correcting gpuface's events

const $ = (id) => document.getElementById(id);

// A subject is { kind, start, end }: what a verdict is about.
const subjectOf = ({ kind, start, end }) => ({ kind, start, end });
const keyOf = ({ kind, start, end }) => `${kind}:${start}:${end}`;
const overlap = (one, other) => Math.min(one.end, other.end) - Math.max(one.start, other.start);
const isStretch = ({ kind }) => kind === "tracking";
const hasDirection = (kind) => kind === "head_off_road" || kind === "eyes_off_road";
const hasZone = (kind) => kind === "eyes_off_road";
const family = (kind) => (kind === "long_closure" ? "blink" : kind);

// Names come from users' files, so they only ever enter the page as text.
function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// The query keeps a browser from using its cached copy of data that a merge has changed.
function loadScript(path, onerror) {
  const script = element("script", "", { src: `${path}?${Date.now()}`, onerror });
  script.onload = () => script.remove();
  document.body.append(script);
}

function unpack(text, ArrayType) {
  return new ArrayType(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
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

function notify(text) {
  $("notice").textContent = $("notice").title = text;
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

function plainWord(text) {
  return text.toLowerCase().replaceAll("-", " ").trim().replace(/\s+/g, "_");
}

// A kind has one name everywhere: that of events.csv.
function kindText(kind) {
  return kind === "tracking" && isCoding() ? "cannot tell" : kind.replaceAll("_", " ");
}

function eventText({ kind, direction, zone }) {
  return [kindText(kind), direction, zone].filter(Boolean).join(", ");
}

function clockText(time, decimals = 0) {
  const seconds = Number((time / 1000).toFixed(decimals));
  const hours = Math.floor(seconds / 3600);
  const minutes = Math.floor(seconds / 60) % 60;
  const rest = (seconds % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

function lengthText({ start, end }) {
  const length = end - start;
  return length < 1000 ? `${length} ms` : `${(length / 1000).toFixed(1)} s`;
}

function spanText({ start, end }) {
  return `${clockText(start, 2)}–${clockText(end, 2)}`;
}

function countText(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function secondsCell(time) {
  return (time / 1000).toFixed(3);
}

// Hands a CSV file to the browser, which does not tell a page whether the download worked.
function download(name, rows) {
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
