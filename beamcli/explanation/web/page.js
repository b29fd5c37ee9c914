// The page at /: it sends one source to /explain with two sets of options.
"use strict";

const byId = (id) => document.getElementById(id);
const FILES = {
  image: "a PNG, JPEG, GIF, WebP, BMP or TIFF image",
  audio: "an audio or video file",
};
// The server's messages name options as a shell does.
const CONTROLS = {
  "-b": "Beam", "--beam": "Beam", "-n": "Beam", "--n-best": "Beam", "--groups": "Groups",
  "--diversity-strength": "Strength", "--strategy": "Strategy", "--method": "Method", "--distinct": "Distinct",
};
let model;

async function call(path, body, signal) {
  const key = byId("key").value;
  // A header cannot carry other characters, so no server can have accepted them.
  const headers = /^[ -~\xa0-\xff]+$/.test(key) ? { Authorization: `Bearer ${key}` } : {};
  let response, answer;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal, cache: "no-store" });
    answer = await response.json();
  } catch {
    throw new Error("The server does not answer. Check that it is running, and then search again.");
  }
  if (response.ok) return answer;
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Error(key ? "This API key is wrong. Check it, and any spaces around it." : "Enter this server's API key.");
  }
  if (response.status === 400)
    throw new Error(answer.error.replace(/(?<![\w-])--?[a-z][a-z-]*/g, (flag) => CONTROLS[flag] ?? flag));
  const isUnreadable = body?.source.name && answer.error.includes("cannot read ");
  throw new Error(isUnreadable ? `The server cannot read ${body.source.name}. Choose ${FILES[model.modality]}.` : answer.error);
}

async function readFile() {
  const [file] = byId("upload").files, reader = new FileReader();
  if (!file) throw new Error(`Choose ${FILES[model.modality]}.`);
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  if (reader.error) {
    byId("upload").value = "";  // or choosing the same file would not count as a change
    throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  }
  return { name: file.name, data: reader.result.split(",")[1] ?? "" };
}

async function readQuestion() {
  const source = model.modality === "text" ? byId("source").value : await readFile();
  const ref = byId("reference").value || null;
  if (source.trim?.() === "") throw new Error("Type a source to search for.");
  if (ref?.trim() === "") throw new Error("The why-not holds only spaces. Type the output that you expected, or empty the field.");
  return { source, ref };
}

async function meetModel() {
  const met = await call("model");
  if (JSON.stringify(met) === JSON.stringify(model)) return;
  model = met;
  byId("model").textContent = `on ${model.name}`;
  byId("source-field").hidden = model.modality !== "text";
  byId("upload-field").hidden = model.modality === "text";
  byId("upload").accept = model.modality === "audio" ? "audio/*,video/*" : "image/*";
  for (const { fields: { method, beam } } of sides) {
    const chosen = method.value;
    method.replaceChildren(method.options[0], ...model.methods.map((name) => new Option(name)));
    method.value = model.methods.includes(chosen) ? chosen : "";
    beam.max = model.max_beam;
    if (beam.valueAsNumber > model.max_beam) beam.value = model.max_beam;
  }
}

class Side {
  constructor(strategy) {
    this.card = document.querySelector("template").content.firstElementChild.cloneNode(true);
    this.form = this.card.querySelector("form");
    this.answer = this.card.querySelector(".answer");
    this.fields = this.form.elements;
    this.fields.strategy.value = strategy;
    this.form.addEventListener("change", () => search([this]));
    document.querySelector(".sides").append(this.card);
    this.options();
  }

  // Also brings the title and the controls up to date.
  options() {
    const { strategy, beam, groups, diversity_strength: strength, method, distinct } = this.fields;
    this.card.querySelector("h2").textContent = strategy.selectedOptions[0].title;
    groups.disabled = strength.disabled = strategy.value !== "diverse";
    return {
      strategy: strategy.value,
      beam: beam.valueAsNumber,
      n_best: beam.valueAsNumber,
      distinct: distinct.checked,
      ...(model?.aligns && { align: true }),
      ...(method.value && { method: method.value }),
      ...(strategy.value === "sample" && { seed: 1 }),
      ...(strategy.value === "diverse" && {
        groups: groups.value ? groups.valueAsNumber : null,
        diversity_strength: strength.valueAsNumber,
      }),
    };
  }

  show(parts, isBusy = false) {
    this.answer.replaceChildren(...parts);
    this.answer.setAttribute("aria-busy", isBusy);
  }

  // Forgets what it was asked, so that no old answer can look current.
  reset(isBusy) {
    this.running?.abort();  // which also ends the server's work on it
    this.asked = null;
    this.options();
    this.show(isBusy ? [element("p", { role: "status" }, element("progress"), " Searching…")] : [], isBusy);
  }

  async search(question, asked) {
    this.reset(true);
    this.asked = asked;
    const { signal } = (this.running = new AbortController());
    try {
      const invalid = this.form.querySelector(":invalid");
      if (invalid) throw new Error(`${invalid.labels[0].firstChild.data}: ${invalid.validationMessage}`);
      const record = await call("explain", { ...question, options: this.options() }, signal);
      if (!signal.aborted) this.show(drawExplanation(record));
    } catch (error) {
      if (!signal.aborted) this.show([element("p", { class: "error", role: "alert" }, error.message)]);
    }
  }
}

const sides = [new Side("beam"), new Side("diverse")];
let latest = 0;

// The other side searches too, if its answer is to another question or from another model.
async function search(changed) {
  const turn = ++latest;
  byId("problem").textContent = "";
  for (const side of changed) side.reset(true);
  try {
    await meetModel();
    const question = await readQuestion(), asked = JSON.stringify([model, question]);
    if (turn !== latest) return;
    for (const side of sides) if (side.asked !== asked) side.search(question, asked);
  } catch (error) {
    if (turn !== latest) return;
    for (const side of sides) side.reset(false);
    byId("problem").textContent = error.message;
  }
}

byId("question").addEventListener("submit", (event) => {
  event.preventDefault();
  search(sides);
});
for (const field of document.querySelectorAll("textarea"))
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    search(sides);
  });
byId("upload").addEventListener("change", () => search(sides));
document.querySelector("main").append(drawLegend());
search(sides);
