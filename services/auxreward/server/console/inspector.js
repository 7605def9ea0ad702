// Two versions' values on the same frames, and where they disagree most.
import { byId, call, element, row, say } from "./page.js";
import { openStacks, SIDE } from "./stacks.js";

const STACKS_PER_REQUEST = 128;
const SIDES = ["first", "second"];

let models = [];
let file = null;
let view = null;
let latest = 0;

const chosenModel = () => models.find((model) => model.name === byId("name").value);
const best = (values) => values.indexOf(Math.max(...values));

/** Keeps the present choice if it is still on offer. */
function offer(id, values, otherwise) {
  const choice = values.includes(byId(id).value) ? byId(id).value : otherwise;
  byId(id).replaceChildren(...values.map((value) => new Option(value, value, false, value === choice)));
}

export function offerModels(all) {
  models = all;
  byId("inspector").hidden = !models.length;
  if (!models.length) return;
  offer("name", models.map((model) => model.name), (models.find((model) => model.kind === "reward") ?? models[0]).name);
  offerVersions();
}

function offerVersions() {
  const { name, versions, aliases } = chosenModel();
  const refs = versions.map((version) => `${name}@${version.version}`);
  const live = `${name}@${aliases.live}`;
  if (byId("first").value === byId("second").value) byId("second").value = "";
  offer("first", refs, live);
  offer("second", refs, refs.findLast((ref) => ref !== live) ?? live);
  compare();
}

async function sample() {
  const unpacked = (await call("console/sample.npy.gz")).body.pipeThrough(new DecompressionStream("gzip"));
  return new File([await new Response(unpacked).blob()], "the sample of scripted Breakout play");
}

async function compare() {
  const turn = ++latest;
  const model = chosenModel();
  const refs = SIDES.map((side) => byId(side).value);
  byId("comparison").hidden = true;
  try {
    if (!file && model.versions[0].manifest.game !== "breakout") {
      return say("summary", `Choose frames of ${model.versions[0].manifest.game}. The built-in sample is of Breakout.`);
    }
    const source = file ?? (await sample());
    const stacks = await openStacks(source);
    const values = [[], []];
    for (let first = 0; first < stacks.count && turn === latest; first += STACKS_PER_REQUEST) {
      say("summary", `Scoring stack ${first} of ${stacks.count}…`);
      const body = stacks.asNpy(first, Math.min(first + STACKS_PER_REQUEST, stacks.count));
      for (const [side, ref] of refs.entries()) {
        const options = { method: "POST", body, headers: { "content-type": "application/x-npy" } };
        const reply = await (await call(`${model.kind}?model=${ref}`, options)).json();
        values[side].push(...(reply.rewards ?? reply.q_values));
      }
    }
    if (turn === latest) present(source.name, stacks, refs, values, model.versions[0].manifest.actions);
  } catch (error) {
    if (turn === latest) say("summary", `Cannot inspect ${file?.name ?? "the sample"}: ${error.message}.`, true);
  }
}

function present(source, stacks, refs, values, actions) {
  const gaps = values[0].map((first, index) => Math.max(...first.map((value, a) => Math.abs(value - values[1][index][a]))));
  const worstFirst = [...gaps.keys()].sort((one, other) => gaps[other] - gaps[one]);
  const agreeing = values[0].filter((first, index) => best(first) === best(values[1][index])).length;
  view = { stacks, refs, values, actions, gaps, worstFirst, rank: 0 };
  const agreement = `The best action is the same on ${((100 * agreeing) / stacks.count).toFixed(1)}%.`;
  say("summary", `${stacks.count} stacks of ${source}. ${refs[0] === refs[1] ? "Both sides are one version." : agreement}`);
  byId("position").max = stacks.count - 1;
  byId("comparison").hidden = false;
  drawTimeline();
  show(worstFirst[0]);
}

function drawTimeline() {
  const canvas = byId("timeline");
  const pen = canvas.getContext("2d");
  const largest = view.gaps[view.worstFirst[0]] || 1;
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = getComputedStyle(canvas).color;
  view.gaps.forEach((gap, index) => {
    const x = (index / Math.max(1, view.gaps.length - 1)) * (canvas.width - 3);
    pen.fillRect(x, canvas.height, 3, (-canvas.height * gap) / largest);
  });
}

async function show(index) {
  byId("position").value = index;
  byId("where").textContent = `Stack ${index}: they differ by up to ${view.gaps[index].toFixed(3)}`;
  const both = view.values.map((values) => values[index]);
  const [low, high] = [Math.min(0, ...both.flat()), Math.max(1, ...both.flat())];
  const cell = (side, action) => {
    const bar = element("div", { className: `bar ${SIDES[side]}` });
    bar.style.width = `${(100 * (both[side][action] - low)) / (high - low)}%`;
    return [element(action === best(both[side]) ? "b" : "span", {}, both[side][action].toFixed(3)), bar];
  };
  const rows = view.actions.map((name, action) => row("td", name, cell(0, action), cell(1, action)));
  byId("values").replaceChildren(row("th", "Action", ...view.refs), ...rows);

  const stack = await view.stacks.stack(index);
  if (index !== byId("position").valueAsNumber) return;
  const picture = new ImageData(SIDE, SIDE);
  for (let pixel = 0; pixel < SIDE * SIDE; pixel++) {
    const grey = 1.5 * Math.max(...[0.3, 0.4, 0.5, 1].map((fade, frame) => fade * stack[frame * SIDE * SIDE + pixel]));
    picture.data.set([grey, grey, grey, 255], 4 * pixel);
  }
  byId("frame").getContext("2d").putImageData(picture, 0, 0);
}

function take(files) {
  if (!files.length || !models.length) return;
  file = files[0];
  compare();
}

byId("name").onchange = offerVersions;
byId("first").onchange = byId("second").onchange = compare;
byId("file").onchange = (event) => take(event.target.files);
byId("position").oninput = (event) => show(event.target.valueAsNumber);
byId("next-worst").onclick = () => show(view.worstFirst[++view.rank % view.gaps.length]);
byId("timeline").onclick = (event) => show(Math.round((event.offsetX / event.target.clientWidth) * (view.gaps.length - 1)));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  take(event.dataTransfer.files);
};
