// The page at /: it sends one source to /explain with two sets of options.
"use strict";

const byId = (id) => document.getElementById(id);
let model;

async function call(path, body, signal) {
  const key = byId("key").value;
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    body: body && JSON.stringify(body),
    signal,
  });
  const answer = await response.json();
  if (response.status === 401) byId("key-field").hidden = false;
  if (!response.ok) throw new Error(response.status === 401 ? "Enter this server's API key." : answer.error);
  return answer;
}

async function readSource() {
  if (model.modality === "text") return byId("source").value;
  const [file] = byId("upload").files;
  if (!file) return null;
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  return { name: file.name, data: reader.result.slice(reader.result.indexOf(",") + 1) };
}

class Side {
  constructor(strategy) {
    this.card = document.querySelector("template").content.firstElementChild.cloneNode(true);
    this.form = this.card.querySelector("form");
    this.answer = this.card.querySelector(".answer");
    this.fields = this.form.elements;
    this.fields.strategy.value = strategy;
    this.form.addEventListener("change", () => this.search());
    document.querySelector(".sides").append(this.card);
    this.options();
  }

  // Also brings the title and the controls up to date.
  options() {
    const { strategy, beam, groups, diversity_strength: strength, method } = this.fields;
    this.card.querySelector("h2").textContent = strategy.selectedOptions[0].title;
    groups.disabled = strength.disabled = strategy.value !== "diverse";
    return {
      strategy: strategy.value,
      beam: beam.valueAsNumber,
      n_best: beam.valueAsNumber,
      ...(method.value && { method: method.value }),
      ...(strategy.value === "sample" && { seed: 1 }),
      ...(strategy.value === "diverse" && {
        groups: groups.value ? groups.valueAsNumber : null,
        diversity_strength: strength.valueAsNumber,
      }),
    };
  }

  async search() {
    const options = this.options();
    if (!model || !this.form.reportValidity()) return;
    this.running?.abort();  // which also ends the server's work on it
    const { signal } = (this.running = new AbortController());
    this.answer.setAttribute("aria-busy", "true");
    try {
      const source = await readSource(), ref = byId("reference").value || null;
      const record = source && (await call("explain", { source, ref, options }, signal));
      this.answer.replaceChildren(...(record ? drawExplanation(record) : []));
    } catch (error) {
      if (signal.aborted) return;
      this.answer.replaceChildren(element("p", { class: "error", role: "alert" }, error.message));
    }
    this.answer.setAttribute("aria-busy", "false");
  }
}

const sides = [new Side("beam"), new Side("diverse")];

async function meetModel() {
  model = await call("model");
  byId("model").textContent = `on ${model.name}`;
  byId("source-field").hidden = model.modality !== "text";
  byId("upload-field").hidden = model.modality === "text";
  byId("upload").accept = `${model.modality}/*`;
  for (const { fields } of sides) {
    fields.method.append(...model.methods.map((name) => new Option(name)));
    fields.beam.max = model.max_beam;
    fields.beam.value = Math.min(fields.beam.value, model.max_beam);
  }
}

async function searchBoth(event) {
  event?.preventDefault();
  byId("problem").textContent = "";
  try {
    if (!model) await meetModel();
    sides.forEach((side) => side.search());
  } catch (error) {
    byId("problem").textContent = error.message;
  }
}

byId("question").addEventListener("submit", searchBoth);
byId("upload").addEventListener("change", searchBoth);
document.querySelector("main").append(drawLegend());
searchBoth();
