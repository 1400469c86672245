// Scripts and plugins: what they do, what they cost, how they failed, and reloading them.
import { get, post, reasonOf } from "./api.js";
import { h, render } from "./dom.js";
import { live, refresh } from "./live.js";
import { badge, button, empty, facts, heading, link, notice, panel, tiles } from "./parts.js";
import { countColumn, table } from "./table.js";
import { bytes, count, duration, moment, name, sentence } from "./text.js";

/** @typedef {import("./api.js").Row} Row */

/** @param {string} path */
const shortName = (path) => (path.startsWith("shipped:") ? path : path.replace(/.*\//, ""));

/** @param {Row} script */
const offers = ({ types, hooks, commands }) =>
  Object.entries({ type: types, hook: hooks, command: commands }).map(([kind, names]) =>
    [...new Set(names)].map((text) => badge([`${kind} `, name(text)])));

/** @param {Row} changes */
function reloaded({ needs_restart: waiting, overridden }) {
  const caveats = [
    waiting.length > 0 && `These take effect only after a restart: ${waiting.join(", ")}.`,
    overridden.length > 0 && `The command line overrides these: ${overridden.join(", ")}.`,
  ].filter(Boolean);
  return notice(["Reloaded.", ...caveats].join(" "), caveats.length > 0 ? "warn" : "good");
}

/** @returns {[Node, Node]} the button, and the place of its outcome */
function reloader() {
  const outcome = h("div", { class: "outcome", role: "status" });
  async function reload() {
    render(outcome);
    render(outcome, await post(["reload"]).then(
      reloaded,
      (error) => notice(["Reload failed, and nothing changed: ", sentence(reasonOf(error))], "bad"),
    ));
    refresh();
  }
  return [button("Reload", reload, "primary"), outcome];
}

/** @type {import("./table.js").Column[]} */
const COLUMNS = [
  { label: "File", key: "file", show: (file, { last_error: error }) => [
    link("scripts", name(shortName(file)), { name: file }),
    error && h("p", { class: "problem" }, sentence(error.replace(file, shortName(file)))),
  ] },
  { label: "Offers", kind: "minor", show: (_value, script) => offers(script) },
  countColumn("Calls", "calls"),
  { label: "Time", key: "time_ms", show: duration, kind: "number minor" },
  { label: "Memory", key: "memory", show: bytes, kind: "number minor" },
  countColumn("Failures", "failures"),
];

export function scriptsPage() {
  const [reload, outcome] = reloader();
  /** @type {(title: string, rows: Row[]) => Node} */
  const group = (title, rows) => panel(title, rows.length > 0
    ? table(COLUMNS, rows, ["file"])
    : empty("No scripts", "Name a Lua file under scripts in moonhare.yaml, and reload."));
  return [
    heading("Scripts", "Lua and C that extend the broker. A reload drops no connection.", reload),
    outcome,
    live(() => get(["scripts"]), (/** @type {Row[]} */ rows) => [
      group("Yours", rows.filter(({ file }) => !file.startsWith("shipped:"))),
      group("Built in", rows.filter(({ file }) => file.startsWith("shipped:"))),
    ]),
  ];
}

/** @param {Row} script */
function source({ file, source: text, last_error: error }) {
  const [, blamed, number] = error?.match(/^(.*?):(\d+):/) ?? [];
  const failed = blamed && file.endsWith(blamed.replace(/^\.\.\./, "")) ? Number(number) : 0;
  return h("pre", { class: "source", tabindex: 0 },
    text.trimEnd().split(/\r?\n/).map((/** @type {string} */ line, /** @type {number} */ index) =>
      h(index + 1 === failed ? "mark" : "span", {}, `${line}\n`)));
}

/** @param {string} file */
export function scriptPage(file) {
  const [reload, outcome] = reloader();
  return [
    heading(name(shortName(file)), link("scripts", "Script"), reload),
    outcome,
    live(() => get(["scripts", file]), (script) => [
      tiles({
        Calls: count(script.calls),
        Time: duration(script.time_ms),
        Memory: bytes(script.memory),
        Refusals: count(script.refusals),
        Failures: count(script.failures),
      }),
      script.last_error && notice([
        h("strong", {}, `Last error, ${moment(script.last_error_at)}: `),
        sentence(script.last_error.replace(file, shortName(file))),
      ], "bad"),
      panel("Details", facts({
        Files: script.files.map((/** @type {string} */ path) => h("div", {}, name(path))),
        Offers: offers(script),
        "Loaded at": moment(script.loaded_at),
        "Events dropped": script.events_dropped > 0 && count(script.events_dropped),
      })),
      script.source && panel("Source", source(script)),
    ]),
  ];
}
