// Names, versions and aliases, with promote and roll back.
import { offerModels } from "./inspector.js";
import { byId, call, element, repeat, row, say } from "./page.js";

const METRICS = {
  Accuracy: "accuracy",
  "Weighted F1": "weighted_f1",
  "Commonest action": "commonest_action_accuracy",
  "Repeat last": "repeat_last_action_accuracy",
  "On changes": "accuracy_on_changes",
};
const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function changeButton(text, label, model, path, options) {
  async function onclick() {
    try {
      const version = await (await call(`models/${model.name}/aliases/live${path}`, options)).json();
      say("outcome", `${version.name}@${version.version} is live.`);
    } catch (error) {
      say("outcome", `Not changed: ${error.message}.`, true);
    }
    await refresh();
  }
  return element("button", { onclick, ariaLabel: label, id: label }, text);
}

function versionRow(model, version, metrics) {
  const ref = `${model.name}@${version.version}`;
  const aliases = Object.keys(model.aliases).filter((alias) => model.aliases[alias] === version.version);
  const swap = { method: "PUT", body: JSON.stringify({ version: version.version }) };
  const figures = metrics.map(([, key]) => version.manifest.metrics[key]);
  return row(
    "td",
    ref + ("int8" in version.manifest.metrics ? " (int8)" : ""),
    element("b", {}, aliases.join(", ")),
    when(version.pushed_at),
    element("code", { title: version.digest }, version.digest.slice(0, 8)),
    ...figures.map((figure) => (typeof figure === "number" ? figure.toFixed(3) : "–")),
    aliases.includes("live") ? "" : changeButton("Promote", `Promote ${ref}`, model, "", swap),
  );
}

function modelBlock(model) {
  const { game, actions, method } = model.versions[0].manifest;
  const kind = model.kind === "q" ? `${method ?? ""} Q-network` : "reward model";
  const versions = model.versions.toReversed();
  const metrics = Object.entries(METRICS).filter(([, key]) => versions.some((each) => key in each.manifest.metrics));
  const moves = model.history.toReversed().map(({ at, alias, rollback, version }) =>
    element("li", {}, `${when(at)}: ${alias} ${rollback ? "rolled back" : "moved"} to ${version}`));
  const manifests = JSON.stringify(Object.fromEntries(versions.map((each) => [each.version, each.manifest])), null, 2);
  const rollBack = changeButton("Roll back", `Roll back ${model.name}`, model, "/rollback", { method: "POST" });
  const heading = row("th", "Version", "Aliases", "Pushed", "Digest", ...metrics.map(([title]) => title),
    model.history.some((move) => move.alias === "live" && move.previous) ? rollBack : "");
  return element(
    "article",
    {},
    element("h3", { id: `model ${model.name}`, tabIndex: -1 }, `${model.name} `,
      element("span", { className: "quiet" }, `${kind} for ${game}: ${actions.join(", ")}`)),
    element("table", {}, heading, ...versions.map((version) => versionRow(model, version, metrics))),
    element("details", {}, element("summary", {}, "Alias history and manifests"),
      element("ul", {}, ...moves), element("pre", {}, manifests)),
  );
}

let shown = null;

async function refresh() {
  let text;
  try {
    text = await (await call("models")).text();
    say("problem", "");
  } catch (error) {
    return say("problem", `Cannot list the models: ${error.message}`, true);
  }
  if (text === shown) return;
  shown = text;
  const { models, damaged } = JSON.parse(text);
  const blocks = [...models.map(modelBlock), ...Object.values(damaged).map((why) => element("p", { className: "problem" }, why))];
  const empty = element("p", {}, "No models yet. Add one with ", element("code", {}, "auxreward push FILE --name NAME"), ".");
  // The keyboard's place is kept: on the same button if it is still there, or else on its model.
  const focused = document.activeElement;
  const places = [focused.id, focused.closest("article")?.firstChild.id];
  byId("models").replaceChildren(...(blocks.length ? blocks : [empty]));
  places.map(byId).find(Boolean)?.focus();
  offerModels(models);
}

byId("token").onchange = refresh;
repeat(3, refresh);
