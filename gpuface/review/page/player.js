// The picture, and the frame that the page is on. If the picture cannot be that frame's, it is covered.

const SEEK_OFFSET = 5; // into the frame, so that rounding cannot give the one before
const MAX_SEEK_ERROR = 50;
const SETTLE_MS = 150; // after a seek, by when its picture has been painted
const MAX_DOWNLOAD_BYTES = 1 << 30;
const MAX_MAGNIFICATION = 8;
const OPEN_FROM_DISK = "Open index.html from disk instead.";

// When each frame begins and ends in the clip, and when the video shows it, which differs in an excerpt.
class FrameClock {
  constructor(data) {
    this.starts = unpack(data.starts, Uint32Array);
    this.ends = unpack(data.ends, Uint32Array);
    this.shown = data.shown ? unpack(data.shown, Uint32Array) : this.starts;
    this.length = this.starts.length;
    this.whole = { start: this.starts[0], end: this.ends.at(-1) };
  }

  middle(frame) {
    return (this.starts[frame] + this.ends[frame]) / 2;
  }

  shownAt(frame) {
    return this.shown[frame] + Math.min(SEEK_OFFSET, this.middle(frame) - this.starts[frame]);
  }

  frameAt(time, starts = this.starts) {
    return Math.max(firstPlace(this.length, (frame) => starts[frame] > time) - 1, 0);
  }

  // The frames whose middles lie in the span, or the next frame if none does.
  frames({ start, end }) {
    const from = (time) => firstPlace(this.length, (frame) => this.middle(frame) >= time);
    const first = Math.min(from(start), this.length - 1);
    return this.span(first, Math.max(from(end) - 1, first));
  }

  span(first, last) {
    const start = this.starts[first];
    return { first, last, start, end: Math.max(this.ends[last], start + 1) };
  }
}

const player = {
  video: $("video"),
  clock: null, // null until the clip's data is loaded
  frame: 0,
  isPlaying: false,
  recentSeeks: 0,
  settling: null, // a timer
  stopAt: Infinity,
  magnification: 1,
  loading: new AbortController(),

  start() {
    this.video.onplay = () => this.follow();
    this.video.onended = () => this.playedTo(this.clock.length - 1);
    this.video.onloadedmetadata = () => {
      const wasAskedToPlay = this.isPlaying;
      this.seek(this.frame);
      if (wasAskedToPlay) this.play(this.stopAt);
    };
    this.video.onseeking = () => this.video.classList.add("behind");
    this.video.onseeked = () => this.checkSeek();
    this.video.onerror = () => {
      const copied = "If this folder was copied, make one that holds its video: gpuface review DIR -o FOLDER";
      this.cover(`${this.url.split("?")[0]} is missing or cannot be played. ${copied}`);
    };
    $("picture").onwheel = (wheel) => this.magnify(wheel);
  },

  async open({ picture }) {
    this.close();
    this.url = picture.url;
    $("picture-note").textContent = picture.url ? (picture.note ?? "") : "";
    if (!picture.url) return this.cover(picture.note);
    const { signal } = this.loading;
    try {
      const url = location.protocol === "file:" ? picture.url : await seekableUrl(picture.url, signal);
      if (!signal.aborted) this.video.src = url;
    } catch (error) {
      if (!signal.aborted) this.cover(error.message);
    }
  },

  close() {
    this.loading.abort();
    this.loading = new AbortController();
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
    this.video.classList.add("behind");
    this.video.style.scale = this.magnification = 1;
    Object.assign(this, { clock: null, frame: 0, isPlaying: false });
    this.cover("");
  },

  cover(reason) {
    this.video.hidden = Boolean(reason);
    $("no-picture").textContent = reason && `No picture. ${reason}`;
    if (this.clock) frameChanged();
  },

  // The wheel enlarges the picture around the point at which it is first turned.
  magnify(wheel) {
    wheel.preventDefault();
    const { left, top } = $("picture").getBoundingClientRect();
    if (this.magnification === 1) this.video.style.transformOrigin = `${wheel.x - left}px ${wheel.y - top}px`;
    const wanted = this.magnification * (wheel.deltaY < 0 ? 1.25 : 0.8);
    this.video.style.scale = this.magnification = Math.max(1, Math.min(wanted, MAX_MAGNIFICATION));
  },

  canPlay: () => Boolean(player.clock) && !player.video.hidden,
  playsOn: () => player.isPlaying && player.stopAt === Infinity, // and is not just replaying the selection
  time: () => player.clock.starts[player.frame],
  seekTime: () => player.clock.shownAt(player.frame),

  seek(frame) {
    if (!this.clock) return;
    this.frame = Math.max(0, Math.min(frame, this.clock.length - 1));
    this.isPlaying = false;
    this.video.pause();
    this.seekVideo(this.seekTime());
    frameChanged();
  },

  seekVideo(time) {
    if (!this.video.readyState) return;
    clearTimeout(this.settling);
    this.recentSeeks += 1;
    this.video.currentTime = time / 1000;
  },

  // After seeks in quick succession, Chromium can go on showing an earlier one's picture. So the last is repeated,
  // a millisecond later in the same frame, as a seek to the very same time is skipped.
  settle() {
    const wasCrowded = this.recentSeeks > 1;
    this.recentSeeks = 0;
    if (wasCrowded && this.clock && !this.isPlaying) this.seekVideo(this.seekTime() + 1);
  },

  checkSeek() {
    if (!this.clock || this.video.seeking) return;
    this.video.classList.remove("behind");
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.settle(), SETTLE_MS);
    const missed = this.video.paused && Math.abs(1000 * this.video.currentTime - this.seekTime()) > MAX_SEEK_ERROR;
    this.cover(missed ? "The browser cannot seek to this frame of the video." : "");
  },

  // Moves by at least a frame, also where frames are further apart than that.
  skip(time) {
    const frame = this.clock.frameAt(this.time() + time);
    this.seek(frame === this.frame ? frame + Math.sign(time) : frame);
  },

  play(stopAt = Infinity) {
    if (this.frame === this.clock.length - 1) this.seek(0);
    Object.assign(this, { stopAt, isPlaying: true });
    if (this.video.readyState) this.video.play().catch(() => {}); // a seek may interrupt it
  },

  follow() {
    if (!this.clock || this.video.paused) return;
    this.playedTo(this.clock.frameAt(1000 * this.video.currentTime, this.clock.shown));
    requestAnimationFrame(() => this.follow());
  },

  playedTo(frame) {
    this.frame = frame;
    frameChanged();
    if (this.time() >= this.stopAt || this.video.ended) this.seek(frame);
  },
};

// A browser cannot seek in a video from a server without range requests, such as Python's. It can in a whole copy.
async function seekableUrl(url, signal) {
  const response = await fetch(url, { headers: { Range: "bytes=0-0" }, signal }).catch(() => null);
  if (!response?.ok) throw new Error(`The server does not have ${url.split("?")[0]}. ${OPEN_FROM_DISK}`);
  if (response.status === 206) return url;
  if (Number(response.headers.get("Content-Length")) > MAX_DOWNLOAD_BYTES) {
    response.body.cancel();
    throw new Error(`The server cannot send part of a file, and this video is over 1 GB. ${OPEN_FROM_DISK}`);
  }
  return URL.createObjectURL(await response.blob());
}
