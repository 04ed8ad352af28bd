// The page's buttons and its table. The rules for the verdicts come with the vectors, from checker.py.
import { install, uninstall } from "vectors/webnn-polyfill.js";
import { numberOf, runVectors } from "vectors/runner.js";

const vectors = JSON.parse(document.querySelector("#vectors").textContent);
const statusLine = document.querySelector("[role=status]");
const saveLink = document.querySelector("#save");
const buttons = [...document.querySelectorAll("button")];

function matches(pattern, got, names) {
  if (pattern === "<any>") return got !== undefined && got !== null;
  if (pattern === "<a new name>") return typeof got === "string" && !names.has(got) && Boolean(names.add(got));
  if (pattern === null || typeof pattern !== "object") return pattern === (got ?? null);
  if (Array.isArray(pattern) && got?.length !== pattern.length) return false;
  return Object.entries(pattern).every(([key, wanted]) => matches(wanted, got?.[key], names));
}

/** A line for each expectation that a result does not meet. */
function failures([run, stage, path, kind, pattern, text, then], result, names, tolerance) {
  const got = path.reduce((part, key) => part?.[key], result);
  const line = (expected, found) => [`${run ? `${stage} of ${run}` : stage}: expected ${expected}; got ${found}`];
  if (kind === "elements") {
    const close = (a, b) => a === b || Object.is(a, b) || Math.abs(Number(a - b)) <= tolerance;
    const index = pattern.findIndex((wanted, at) => !close(numberOf(got[at]), numberOf(wanted)));
    return index < 0 ? [] : line(`element ${index} of ${text} is ${pattern[index]}`, got[index]);
  }
  if (matches(pattern, got, names)) return then.flatMap((inner) => failures(inner, result, names, tolerance));
  return line(text, kind === "outcome" ? (got.error ?? `no ${got.lacks ?? "error"}`) : JSON.stringify(got));
}

function addRow(vector, expectation, result) {
  const names = new Set(["", ...Object.values(vector.graph.inputs).flatMap(({ descriptor }) => descriptor.shape)]);
  const excused = result.skipped || (vector.mayFailAtBuild && result.build.error);
  const lines = excused ? [] : failures(expectation, result, names, vector.tolerance.value);
  let verdict = lines.length ? "differs" : "passes";
  if (result.skipped) verdict = "skipped";
  const row = document.querySelector("tbody").insertRow();
  row.className = verdict;
  for (const text of [verdict, vector.name, vector.explainerIsSilent ?? "", result.skipped ?? lines.join("\n")]) {
    row.insertCell().textContent = text;
  }
  return verdict;
}

async function runAll(usePolyfill) {
  let started = 0;
  let polyfilled = false;
  const prepare = ({ emptyTensors = false }) => {
    statusLine.textContent = `Running ${++started} of ${vectors.tests.length}`;
    if (usePolyfill && navigator.ml) polyfilled = install({ emptyTensors });
  };
  const file = await runVectors(vectors, navigator.userAgent, prepare);
  if (polyfilled) file.implementation = `The polyfill in ${navigator.userAgent}`;
  const verdicts = vectors.tests.map((vector, i) => addRow(vector, vectors.expectations[i], file.results[vector.name]));
  const count = (verdict) => verdicts.filter((each) => each === verdict).length;
  const subject = polyfilled ? "The polyfill" : "This browser";
  statusLine.textContent =
    `${subject}: ${count("passes")} pass, ${count("differs")} differ, ${count("skipped")} skipped.`;
  saveLink.href = URL.createObjectURL(new Blob([JSON.stringify(file)], { type: "application/json" }));
  saveLink.hidden = false;
}

for (const button of buttons) {
  button.addEventListener("click", async () => {
    document.querySelector("tbody").replaceChildren();
    saveLink.hidden = true;
    for (const each of buttons) each.disabled = true;
    try {
      await runAll(button.value === "polyfill");
    } catch (error) {
      statusLine.textContent = `The vectors cannot run: ${error.message}`;
    } finally {
      uninstall();
      for (const each of buttons) each.disabled = false;
    }
  });
}
