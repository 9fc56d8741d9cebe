"use strict";

// page.py writes the data. A "line" is a pair of row numbers, one for each path; a path that does
// not run the line's instruction has null.
const trace = JSON.parse(document.getElementById("trace").textContent);

const LANES = [
  {name: "Ring", word: row => String(row.ring), text: row => `ring ${row.ring}`},
  {name: "CR3", word: row => row.pgd,
   text: row => `${row.pgd} PGD` + (row.pcid === null ? "" : `, PCID 0x${row.pcid.toString(16)}`)},
  {name: "GS", word: row => row.gs, text: row => `${row.gs} GS`},
  {name: "Stack", word: row => row.stack, text: row => `${row.stack} stack`},
];
const COLOURS = {3: "user", user: "user", 0: "kernel", kernel: "kernel", task: "kernel"};

const colour = (lane, row) => COLOURS[lane.word(row)] ?? "entry";
const differ = (one, other) => LANES.some(lane => lane.text(one) !== lane.text(other));

function add(parent, tag, className = "", text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.className = className;
  child.textContent = text;
  return child;
}

// One path: its panel, and its half of the listing.
class Path {
  constructor({name, rows}, side) {
    this.name = name;
    this.rows = rows;
    this.numbers = trace.lines.map(line => line[side]);

    // On a line that it skips, a path is in the state of its next instruction.
    this.states = [];
    let next = 0;
    for (const number of this.numbers) {
      this.states.push(rows[Math.min(next, rows.length - 1)]);
      next = number === null ? next : number + 1;
    }
  }

  switchesAt(line) {
    return line + 1 < this.states.length && differ(this.states[line], this.states[line + 1]);
  }

  buildPanel(parent) {
    const panel = add(parent, "section");
    const inKernel = this.rows.filter(row => row.ring === 0);
    const writes = inKernel.filter(row => row.instruction.startsWith("mov cr3")).length;
    add(add(panel, "h2", "", this.name), "small", "",
        `in ring 0: ${inKernel.length} instructions, ${writes || "no"} CR3 writes`);

    const overview = add(panel, "div", "overview");
    this.gauges = LANES.map(lane => {
      add(overview, "b", "", lane.name);
      return {lane, cursor: this.buildBar(overview, lane), value: add(overview, "span")};
    });
    this.now = add(panel, "div", "now");
    this.note = add(panel, "div", "note");
  }

  buildBar(parent, lane) {
    const bar = add(parent, "div", "bar");
    let run;
    for (const state of this.states) {
      if (run?.className !== colour(lane, state))
        run = add(bar, "i", colour(lane, state));
      run.style.flexGrow = Number(run.style.flexGrow) + 1;
    }
    bar.onclick = event => {
      const {left, width} = bar.getBoundingClientRect();
      go(Math.floor((event.clientX - left) / width * this.states.length));
    };
    return add(bar, "span", "cursor");
  }

  buildLine(parent, line) {
    const side = add(parent, "div", "side"), state = this.states[line];
    for (const lane of LANES) {
      const isNew = line === 0 || lane.word(state) !== lane.word(this.states[line - 1]);
      add(side, "span", `lane ${colour(lane, state)}`, isNew ? lane.word(state) : "");
    }
    const place = add(side, "span", "place"), source = add(side, "span", "source");
    if (this.numbers[line] === null) {
      side.classList.add("absent");
      source.textContent = "not run";
      return;
    }
    side.classList.toggle("switches", this.switchesAt(line));
    place.textContent = state.file ? `${state.file.split("/").pop()}:${state.line}`
                                   : state.address;
    source.title = state.source;
    if (/\.(asm|inc)$/.test(state.file) && state.ring === 0) {
      const [code, ...comment] = state.source.split(";");
      source.textContent = code.trim().replace(/ +/g, " ");
      add(source, "span", "comment", comment.length ? `  ;${comment.join(";")}` : "");
    } else {
      // A line of C is many instructions, so it is shown beside the first of them only.
      const before = this.rows[this.numbers[line] - 1];
      const isNew = before?.file !== state.file || before?.line !== state.line;
      side.classList.toggle("in-c", state.ring === 0);
      source.textContent = state.instruction;
      add(source, "span", "comment", isNew && state.source ? `  ; ${state.source}` : "");
    }
  }

  show(line) {
    const state = this.states[line], before = this.states[Math.max(line - 1, 0)];
    for (const {lane, cursor, value} of this.gauges) {
      cursor.style.left = `${(line + 0.5) / this.states.length * 100}%`;
      value.textContent = lane.text(state);
      value.className = `value ${colour(lane, state)}`;
      value.classList.toggle("changed", lane.text(state) !== lane.text(before));
    }
    const runs = this.numbers[line] !== null;
    const place = state.function ? `in ${state.function}:  ${state.source.replace(/ +/g, " ")}` : "";
    this.now.textContent = runs ? state.instruction : "\u2014";
    this.note.textContent = runs ? state.note || place : "This path does not run the instruction.";
  }
}

const paths = trace.paths.map((path, side) => new Path(path, side));
const listing = document.getElementById("listing");
let current = 0;

function go(line) {
  listing.children[current].classList.remove("current");
  current = Math.max(0, Math.min(line, trace.lines.length - 1));
  listing.children[current].classList.add("current");
  listing.children[current].scrollIntoView({block: "center"});
  paths.forEach(path => path.show(current));
  history.replaceState(null, "", `#${current}`);
}

function nextSwitch(direction) {
  let line = current + direction;
  while (line in trace.lines && !paths.some(path => path.switchesAt(line)))
    line += direction;
  return line;
}

const KEYS = {
  ArrowDown: () => current + 1, ArrowRight: () => current + 1,
  ArrowUp: () => current - 1, ArrowLeft: () => current - 1,
  PageDown: () => nextSwitch(1), PageUp: () => nextSwitch(-1),
  Home: () => 0, End: () => trace.lines.length,
};

function build() {
  document.title = document.getElementById("title").textContent = trace.title;
  document.getElementById("subtitle").textContent = trace.subtitle;
  for (const path of paths) {
    path.buildPanel(document.getElementById("panels"));
    const names = add(document.getElementById("lane-names"), "div", "side");
    LANES.forEach(lane => add(names, "span", "lane", lane.name));
  }
  trace.lines.forEach((_, line) => {
    const element = add(listing, "div", "line");
    element.onclick = () => go(line);
    paths.forEach(path => path.buildLine(element, line));
  });
}

const goToFragment = () => go(parseInt(location.hash.slice(1), 10) || 0);

build();
goToFragment();
addEventListener("hashchange", goToFragment);
addEventListener("keydown", event => {
  if (event.key in KEYS && !event.altKey && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    go(KEYS[event.key]());
  }
});
