// Draws an explanation's record. Users' text goes in as text nodes, and never as markup.
"use strict";

function element(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "g", "rect", "path", "text"].includes(tag);
  const made = isDrawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function confidence(logprob) {
  return Math.exp(logprob) >= 0.7 ? "sure" : Math.exp(logprob) >= 0.3 ? "unsure" : "doubtful";
}

const percent = (logprob) => `${(100 * Math.exp(logprob)).toPrecision(2) * 1}%`;

// It is empty for a token that only begins a character.
const textOf = (node) => node.adds ?? node.text;
const isInBeam = (node) => node.fate === "kept" || node.fate === "ended";

// By step: all that entered the beam or ended, and the pruned ones that would have.
function columnsOf(search, referenceNode) {
  const columns = [], counts = new Map();
  search.nodes.forEach((node, place) => {
    const key = `${node.group} ${node.step}`, rank = (counts.get(key) ?? 0) + 1;
    counts.set(key, rank);
    const isNear = node.fate === "pruned" && rank <= search.beams_of_a_group;
    if (isInBeam(node) || isNear || place === referenceNode) (columns[node.step - 1] ??= []).push(place);
  });
  return columns;
}

function fateOf(search, place, parents) {
  const node = search.nodes[place];
  if (node.fate === "ended") {
    const rank = search.finished.findIndex((entry) => entry.node === place) + 1;
    return `ended with a score of ${node.score.toFixed(3)}, rank ${rank}`;
  }
  if (node.fate !== "kept") return node.fate === "pruned" ? "pruned" : "did not enter the beam";
  if (parents.has(place)) return "stayed in the beam";
  const isLast = search.stops.some((stop) => stop.group === node.group && stop.step === node.step);
  return isLast ? "live when the search stopped" : "fell out of the beam in the next step";
}

// `exit` is where this search last held the why-not, if there is one.
function drawTree(search, exit) {
  const ROW = 40, HEIGHT = 32, GAP = 24, TOP = 4;
  const { nodes } = search, exitNode = exit?.node ?? null, columns = columnsOf(search, exitNode);
  const parents = new Set(nodes.filter(isInBeam).map((node) => node.parent));
  const label = (node) => textOf(node).replace(/^ (?=.)/s, "").replaceAll("\n", "↵") || "…";
  const figures = (node) => node.total.toFixed(2) + (node.penalty > 0.005 ? ` −${node.penalty.toFixed(1)}` : "");
  const widthOf = (text) => [...text].reduce((sum, c) => sum + (c.codePointAt(0) > 0x2e7f ? 12 : 7.3), 0);

  // Each group has a band of rows, as tall as its fullest step.
  const rows = new Map(), heights = [];
  for (const column of columns) {
    const used = [];
    for (const place of column) {
      const { group } = nodes[place];
      rows.set(place, used[group] ?? 0);
      used[group] = rows.get(place) + 1;
      heights[group] = Math.max(heights[group] ?? 0, used[group]);
    }
  }
  const tops = [TOP];
  for (const height of heights) tops.push(tops.at(-1) + (height ?? 0) * ROW + (height > 1 ? 12 : 0));

  const svg = element("svg", { class: "nodes", "aria-hidden": "true" }), boxes = new Map();
  const steps = element("svg", { class: "steps", height: 22, "aria-hidden": "true" });
  const groups = element("div", { class: "groups" });
  for (let group = 0; heights.length > 1 && group < heights.length; group++) {
    const band = groups.appendChild(element("div", {}, element("span", {}, `group ${group}`)));
    band.style.height = `${tops[group + 1] - tops[group]}px`;
  }
  // Scrolling also moves boxes under a pointer that rests, which must not choose them.
  let pointer;
  function point(event, place) {
    const at = `${event.screenX} ${event.screenY}`;
    if (at !== pointer && place !== chosen) choose(place);
    pointer = at;
  }
  let x = 12;
  columns.forEach((column, step) => {
    const width = 14 + Math.max(...column.map((at) => Math.max(widthOf(label(nodes[at])), 6.1 * figures(nodes[at]).length)));
    steps.append(element("text", { x, y: 16, class: "small" }, step ? String(step + 1) : "step 1"));
    for (const place of column) {
      const node = nodes[place], y = tops[node.group] + rows.get(place) * ROW, from = boxes.get(node.parent);
      const isGone = node.fate !== "ended" && !parents.has(place);
      const chip = element(
        "g", { class: `${node.fate} ${isGone ? "gone" : ""} ${place === exitNode ? "exit" : ""}`, "data-node": place, transform: `translate(${x} ${y})` },
        element("rect", { width, height: HEIGHT, rx: 6, class: confidence(node.logprob) }),
        element("text", { x: 7, y: 14 }, label(node)),
        element("text", { x: 7, y: 27, class: "small" }, figures(node)));
      const middle = y + HEIGHT / 2, bend = x - GAP / 2;
      const edge = element("path", from ? { d: `M${x - GAP} ${from.middle}C${bend} ${from.middle} ${bend} ${middle} ${x} ${middle}` } : {});
      chip.addEventListener("pointermove", (event) => point(event, place));
      chip.addEventListener("click", () => choose(place));
      svg.prepend(edge);
      svg.append(chip);
      boxes.set(place, { chip, edge, middle });
    }
    x += width + GAP;
  });
  for (const part of [svg, steps]) part.setAttribute("width", x - GAP + 12);
  svg.setAttribute("height", tops.at(-1));

  const detail = element("p", { class: "soft detail", "aria-live": "polite" });
  let chosen;
  function choose(place) {
    chosen = place;
    for (const lit of svg.querySelectorAll(".lit")) lit.classList.remove("lit");
    let text = "";
    for (let at = place; at !== null; at = nodes[at].parent) {
      text = textOf(nodes[at]) + text;
      for (const part of [boxes.get(at).chip, boxes.get(at).edge]) part.classList.add("lit");
    }
    const node = nodes[place];
    const penalty = node.penalty > 0.005 ? `, penalty ${node.penalty.toFixed(2)}` : "";
    const group = search.stops.length > 1 ? `, group ${node.group}` : "";
    detail.textContent = `“${text.trim()}${textOf(node) ? "" : "…"}” at step ${node.step}${group}: token ${percent(node.logprob)}, ` +
      `total ${node.total.toFixed(2)}${penalty}; ${fateOf(search, place, parents)}.` +
      (place === exitNode ? ` The why-not ${exit.reason === "ended" ? "ends" : "gets no further than"} here.` : "");
  }

  const frame = element("div", { class: "tree", tabindex: 0, role: "application", "aria-label": "The search tree. Use the arrow keys to move through it." }, steps, groups, svg);
  frame.addEventListener("keydown", (event) => {
    const { step, parent } = nodes[chosen], column = columns[step - 1], at = column.indexOf(chosen);
    const next = {
      ArrowLeft: parent,
      ArrowRight: columns[step]?.find((place) => nodes[place].parent === chosen),
      ArrowUp: column[at - 1],
      ArrowDown: column[at + 1],
    };
    if (!(event.key in next)) return;
    event.preventDefault();
    choose(next[event.key] ?? chosen);
    boxes.get(chosen).chip.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  choose(exitNode ?? search.finished[0].node);
  if (exitNode !== null)
    requestAnimationFrame(() => {  // once it is in the page, which must itself stay where it is
      const box = boxes.get(exitNode).chip.getBoundingClientRect(), view = frame.getBoundingClientRect();
      frame.scrollBy(box.right - view.right + view.width / 3, box.bottom - view.bottom + view.height / 3);
    });
  return element("div", {}, frame, detail);
}

function drawOutput(hypothesis, texts, hypotheses) {
  const first = hypotheses.findIndex((other) => other.text === hypothesis.text);
  const repeat = hypotheses[first] === hypothesis ? "" : element("span", { class: "repeat" }, `repeats no. ${first + 1} · `);
  // With --protect or a translation memory, the tokens may not spell the text.
  const tokens = texts.join("") !== hypothesis.text ? [hypothesis.text] : texts.flatMap((text, at) => {
    const logprob = hypothesis.token_logprobs[at], [, space, rest] = text.match(/^(\s*)(.*)/s);
    return [space, rest && element("span", { class: confidence(logprob), title: percent(logprob) }, rest)];
  });
  return element("li", {}, element("span", { dir: "auto", class: "output" }, ...tokens), element("span", { class: "soft" }, repeat, hypothesis.score.toFixed(3)));
}

// The first output's words, each under the source words that it is linked to
function drawAlignment({ source, hypotheses: [{ text, alignment }] }) {
  if (!alignment) return [];
  // Python's whitespace, by which the words were counted
  const [read, written] = [source, text].map((line) => line.match(/(?:[^\s\x1c-\x1f\x85]|\ufeff)+/g) ?? []);
  const words = written.map((word, place) => element(
    "span", {},
    element("small", { class: "soft" }, alignment.filter(([, j]) => j === place).map(([i]) => read[i]).join(" ") || "\u2013"),
    element("span", {}, word)));
  return [element("h3", {}, "Word alignment"), element("p", { class: "alignment", dir: "auto" }, ...words)];
}

function drawExplanation(record) {
  const { reference } = record, distinct = record.distinct.map((share, n) => `distinct\u2011${n + 1}\u00a0${share.toFixed(2)}`);
  const parts = reference ? reference.parts ?? [reference] : [];
  const verdict = reference && element(
    "div", { class: "verdict" },
    element("strong", {}, record.verdict === "found" ? "Found: " : reference.rank ? `Found as no. ${reference.rank}: ` : "Why not: ", reference.text),
    element("p", {}, reference.story.join(" ")));
  return [
    verdict ?? "",
    element("h3", {}, `Outputs, ranked by ${record.method}`),
    element("ol", {}, ...record.result.hypotheses.map((entry, at, all) => drawOutput(entry, record.tokens[at], all))),
    ...drawAlignment(record.result),
    ...(record.warnings ?? []).map((warning) => element("p", { class: "warning" }, `Warning: ${warning}.`)),
    element("p", { class: "soft distinct" }, distinct.join(" · ")),
    ...record.searches.flatMap((search, at) => [
      element("h3", {}, "The search"),
      record.searches.length > 1 ? element("p", { dir: "auto" }, search.source) : "",
      drawTree(search, parts.find((part) => (part.search ?? 0) === at)?.exit),
      element("p", { class: "soft" }, search.story.join(" ")),
    ]),
    element("h3", {}, "Command"),
    element("pre", { tabindex: 0 }, record.command),
  ];
}

function drawLegend() {
  return element(
    "p", { class: "soft" }, "A token's probability: ",
    element("span", { class: "sure" }, " 70% or more "), " ",
    element("span", { class: "unsure" }, " 30% or more "), " ",
    element("span", { class: "doubtful" }, " less "),
    ". In a tree, each box has its hypothesis's total log-probability, then any diversity penalty. ",
    "A dashed box went no further, a struck token was pruned, and a red box is the why-not's last.");
}
