// The list of queues, and the page of one.
import { get, put, remove } from "./api.js";
import { bindingsInto, bindPanel } from "./bindings.js";
import { chart, DEPTH_LINES, RATE_LINES, record } from "./chart.js";
import { consumerTable } from "./clients.js";
import { ask, checkNew, destroyer, NAME_FIELD } from "./form.js";
import { live } from "./live.js";
import { browsePanel, delayedPlace, publishPanel } from "./messages.js";
import {
  badge, button, facts, flags, heading, link, linkTo, panel, sideBySide, tiles,
} from "./parts.js";
import { here, leaveFor, may } from "./place.js";
import { countColumn, listing, rateColumn } from "./table.js";
import { bytes, count, name, pairs, rate } from "./text.js";

/** @typedef {import("./api.js").Row} Row */

/** @type {import("./form.js").Field[]} */
const FIELDS = [
  NAME_FIELD,
  { key: "type", label: "Type", choices: [["", "The vhost's default"], "classic", "quorum"] },
  { key: "durable", label: "Durable", type: "checkbox", value: true, hint: "Outlives a restart." },
  { key: "auto_delete", label: "Auto-delete", type: "checkbox",
    hint: "Goes when its last consumer does." },
  { key: "arguments", label: "Arguments", type: "pairs", placeholder: "name=value, one a line",
    blamedBy: /\barg|'x-/,
    snippets: ["x-message-ttl=", "x-max-length=", "x-dead-letter-exchange=", "x-max-priority="] },
];

const create = () =>
  ask({ title: "New queue", verb: "Create", fields: FIELDS }, async ({ type, ...queue }) => {
    await checkNew(["queues", here.vhost], queue.name);
    if (type) queue.arguments["x-queue-type"] = type;
    await put(["queues", here.vhost, queue.name], queue);
    return ["Created the queue ", name(queue.name), "."];
  });

/** @param {Row} queue */
const features = (queue) => [
  queue.type === "quorum" && badge("quorum"),
  flags(queue, "durable", "exclusive", "auto_delete"),
];

export const queuesPage = () => [
  heading("Queues", "Where messages wait for their consumers.",
    may("configure") && button("Create queue", create, "primary")),
  listing({
    path: ["queues", here.vhost],
    search: "Search queues",
    needs: ["type", "durable", "exclusive", "auto_delete"],
    ifEmpty: ["No queues yet", "Create one here, or let a client declare it."],
    columns: [
      { label: "Name", key: "name", show: (text) => linkTo("queue", text) },
      { label: "Features", kind: "minor", show: (_value, queue) => features(queue) },
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged", "minor"),
      countColumn("Total", "messages", "minor"),
      countColumn("Consumers", "consumers"),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
  }),
];

/** @param {string} queue */
function actions(queue) {
  const path = ["queues", here.vhost, queue];
  return [
    may("read", queue) && destroyer("Purge", "this queue",
      ["All ready messages in ", name(queue), " will be lost."],
      () => remove([...path, "contents"]).then(() => ["Purged ", name(queue), "."])),
    may("configure", queue) && destroyer("Delete", "this queue",
      [name(queue), " will be gone, with its messages and bindings."], async () => {
        await remove(path);
        leaveFor("queues");
        return ["Deleted the queue ", name(queue), "."];
      }),
  ];
}

/** @param {string} queue */
export async function queuePage(queue) {
  const path = ["queues", here.vhost, queue];
  const first = await get(path);
  /** @type {import("./chart.js").Sample[]} */
  const samples = [];
  const delayed = delayedPlace(path);
  return [
    heading(name(queue), [link("queues", "Queue"), " ", features(first)], actions(queue)),
    live(() => get(path), (row) => {
      record(samples, row);
      delayed.offer(row);
      return [
        tiles({
          Ready: count(row.messages_ready),
          Unacked: count(row.messages_unacknowledged),
          Delayed: count(row.messages_delayed),
          Consumers: count(row.consumers),
          Size: bytes(row.message_bytes),
        }),
        sideBySide(
          chart("Message rates", samples, RATE_LINES, rate),
          chart("Queued messages", samples, DEPTH_LINES, count)),
        sideBySide(
          panel("Settings", facts({
            Type: row.type,
            Memory: bytes(row.memory),
            Arguments: pairs(row.arguments),
            "From hooks": pairs(row.default_arguments),
            Policy: row.policy && name(row.policy),
            "Operator policy": row.operator_policy && name(row.operator_policy),
            "From policies": pairs(row.effective_policy_definition),
          })),
          panel("Consumers", consumerTable(row.consumer_details, "queue.name"))),
      ];
    }),
    may("read", queue) && browsePanel(path),
    delayed.element,
    panel("Bindings", bindingsInto([...path, "bindings"])),
    sideBySide(
      may("write", "amq.default") && publishPanel("", queue),
      may("write", queue) && bindPanel({ destination: queue, destination_type: "queue" })),
  ];
}
