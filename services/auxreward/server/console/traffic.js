// Requests per second, latency and batch size, from the change between two readings of /metrics.
import { byId, call, repeat } from "./page.js";

const PREDICTION = String.raw`\{route="(?:/reward|/q|[^"]*/infer)"\}`;
const SERIES = {
  requests: `request_seconds_count${PREDICTION}`,
  seconds: `request_seconds_sum${PREDICTION}`,
  batches: "batch_size_count",
  stacks: "batch_size_sum",
};

async function read() {
  const text = await (await call("metrics")).text();
  const total = (series) =>
    [...text.matchAll(new RegExp(`^auxreward_${series} (\\S+)$`, "gm"))].reduce((sum, match) => sum + +match[1], 0);
  const totals = Object.entries(SERIES).map(([name, series]) => [name, total(series)]);
  return { ...Object.fromEntries(totals), time: performance.now() / 1000 };
}

let before = null;
repeat(2, async () => {
  const now = await read().catch(() => null);
  const ratio = (above, below) => (now && before ? (now[above] - before[above]) / (now[below] - before[below]) : NaN);
  const show = (id, value, unit = "") => (byId(id).textContent = value >= 0 ? value.toFixed(1) + unit : "–");
  show("rate", ratio("requests", "time"));
  show("latency", 1000 * ratio("seconds", "requests"), " ms");
  show("batch", ratio("stacks", "batches"));
  before = now;
});
